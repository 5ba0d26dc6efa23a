# A population in the learner's container, with its own actors and Reverb. See docs/compose.md.

services:
  learner:
    command: >-
      train "${ONSTAGE_PRESET:-halfcheetah}" ${ONSTAGE_SETTINGS:-}
      --population "${ONSTAGE_POPULATION:-4}"
      --run-dir "${ONSTAGE_PRESET:-halfcheetah}-population${ONSTAGE_RUN_SUFFIX:-}"
      --listen 0.0.0.0:7610 --metrics 0.0.0.0:7601
    healthcheck:
      test: [CMD, python, -m, onstage_protos.rpc.health, "127.0.0.1:7610"]
  replay:
    profiles: [unused]
  actor:
    profiles: [unused]
