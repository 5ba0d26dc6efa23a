"""What every process needs: child processes, files, errors and settings."""
