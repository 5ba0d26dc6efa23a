# `docker compose up` trains HalfCheetah. See docs/compose.md.

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

x-service: &service
  init: true
  environment:
    ONSTAGE_TOKEN: ${ONSTAGE_TOKEN:-}
    ONSTAGE_TOKEN_FILE: /secrets/token
  volumes: ["secrets:/secrets:ro"]
  depends_on:
    setup: {condition: service_completed_successfully}
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-often: &often
  interval: 15s
  timeout: 10s
  start_period: 1m

services:
  # Makes the token the first time, and stops `up` at a wrong preset or setting.
  setup:
    build: {<<: *build, target: actor}
    environment:
      WHAT: ${ONSTAGE_PRESET:-halfcheetah} ${ONSTAGE_SETTINGS:-}
    entrypoint: [sh, -efc]
    command:
      - |
        onstage presets $$WHAT >/dev/null
        umask 077
        test -s /secrets/token || python -c 'import secrets; print(secrets.token_hex(16))' >/secrets/token
    volumes: ["secrets:/secrets"]
    network_mode: none

  learner:
    <<: *service
    build: {<<: *build, target: learner}
    platform: linux/amd64 # Reverb runs on nothing else.
    command: >-
      learner "${ONSTAGE_PRESET:-halfcheetah}" ${ONSTAGE_SETTINGS:-}
      --run-dir "${ONSTAGE_PRESET:-halfcheetah}${ONSTAGE_RUN_SUFFIX:-}"
      --listen 0.0.0.0:7600 --metrics 0.0.0.0:7601
      --replay "${ONSTAGE_HOST:-replay}:${ONSTAGE_REPLAY_PORT:-7700}"
    volumes: ["secrets:/secrets:ro", "runs:/runs"]
    ports:
      - ${ONSTAGE_HOST:-127.0.0.1}:${ONSTAGE_PORT:-7600}:7600
      - ${ONSTAGE_WEB_HOST:-127.0.0.1}:${ONSTAGE_WEB_PORT:-7601}:7601
    restart: on-failure # A run that has finished stays so.
    stop_grace_period: 30s
    healthcheck:
      <<: *often
      test: [CMD, python, -m, onstage_protos.rpc.health, "127.0.0.1:7600"]

  replay:
    <<: *service
    build: {<<: *build, target: replay}
    platform: linux/amd64
    command: replay --listen 0.0.0.0:${ONSTAGE_REPLAY_PORT:-7700}
    ports: ["${ONSTAGE_HOST:-127.0.0.1}:${ONSTAGE_REPLAY_PORT:-7700}:${ONSTAGE_REPLAY_PORT:-7700}"]
    restart: unless-stopped
    healthcheck:
      <<: *often
      test: [CMD, python, -m, onstage_protos.rpc.health, "127.0.0.1:${ONSTAGE_REPLAY_PORT:-7700}"]

  actor:
    <<: *service
    build: {<<: *build, target: actor}
    command: actor learner:7600 --processes 1 ${ONSTAGE_ACTOR_ARGS:-}
    restart: unless-stopped
    healthcheck:
      <<: *often
      # An established connection to port 7600, as the kernel writes that.
      test: [CMD, grep, -qs, ":1DB0 01 ", /proc/net/tcp, /proc/net/tcp6]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["${ONSTAGE_WEB_HOST:-127.0.0.1}:${ONSTAGE_PROMETHEUS_PORT:-9090}:9090"]
    restart: unless-stopped
    healthcheck:
      <<: *often
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/healthy"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      # Anyone who reaches the port may look, and there is no account that could change anything.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/onstage.json
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["${ONSTAGE_WEB_HOST:-127.0.0.1}:${ONSTAGE_GRAFANA_PORT:-3000}:3000"]
    restart: unless-stopped
    healthcheck:
      <<: *often
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]

volumes:
  runs:
  secrets:
  prometheus:
