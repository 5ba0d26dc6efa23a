# The manual as a site. `make docs` builds it in site/.
site_name: Onstage
site_description: Fast distributed reinforcement learning, in Python.
strict: true
use_directory_urls: false  # A page is then beside its images, as in docs/.
exclude_docs: generators/
hooks: [docs/generators/linked_files.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme: {name: readthedocs, navigation_depth: 2, sticky_navigation: false}
extra_css: [site.css]

markdown_extensions:
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [onstage, actors, envs, learner, protos, replay]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            preload_modules:
              [onstage_actors, onstage_envs, onstage_learner, onstage_protos, onstage_replay]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Onstage: index.md
  - First run:
      - install.md
      - quickstart.md
      - concepts.md
      - settings.md
      - from-stable-baselines3.md
  - Your env:
      - your-env.md
      - action-masks.md
      - vector-envs.md
      - suites.md
      - jax-envs.md
      - mujoco-tasks.md
      - multi-agent.md
  - Your network:
      - your-network.md
      - pixels.md
      - memory.md
      - off-policy.md
      - your-algorithm.md
  - Experiments:
      - watching.md
      - experiments.md
      - comparing-runs.md
      - population.md
      - curriculum.md
  - Robots:
      - legged.md
      - robots.md
      - terrain.md
  - Games:
      - dash.md
      - dash-live.md
      - snippet-ppo.md
      - ablation.md
  - Hardware:
      - hardware.md
      - wire-protocol.md
  - Clusters:
      - cluster.md
      - gpu.md
      - slurm.md
      - kubernetes.md
      - compose.md
      - sizing.md
  - Reference:
      - commands.md
      - python.md
      - all-settings.md
      - metrics.md
      - formats.md
      - benchmarks.md
      - comparison.md
      - architecture.md
      - contributing.md
      - credits.md
      - changelog.md
