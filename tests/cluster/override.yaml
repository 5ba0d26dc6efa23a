# Lets deploy/compose.yaml run on an engine that can pull no image, and fetch only from PyPI.

x-build: &build
  args: {BASE: onstage-stand-in, TORCH: ""}

services:
  setup: {build: *build}
  learner: {build: *build}
  replay: {build: *build}
  actor: {build: *build}
  prometheus:
    image: onstage-stand-in
    entrypoint: [prometheus, --config.file=/etc/prometheus/prometheus.yml]
    working_dir: /prometheus
    volumes: ["${PROMETHEUS}:/usr/bin/prometheus:ro"]
