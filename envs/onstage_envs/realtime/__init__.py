"""What runs at its own pace: the contract, devices, their safety and the wire protocol."""
