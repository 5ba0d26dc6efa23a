# Build from the repository's root: docker build -f deploy/Dockerfile --target actor .
# Each target's dependencies come before the source, so that a change to it rebuilds one layer.

# Any image with Python 3.11 and its venv module will do. Reverb runs on no later Python.
ARG BASE=python:3.11-slim-bookworm

FROM $BASE AS base
ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv \
    UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=/opt/constraints.txt
WORKDIR /runs
ENTRYPOINT ["onstage"]
COPY pyproject.toml constraints.txt /opt/
RUN python3 -m venv /opt/venv \
    && pip install --quiet --no-cache-dir --constraint /opt/constraints.txt uv \
    && uv pip install --quiet -r /opt/pyproject.toml \
    && useradd --uid 1000 --create-home onstage \
    && install --directory --owner onstage /runs /secrets

FROM base AS package
COPY . /opt/source
RUN uv pip install --quiet --no-deps --prefix /opt/package /opt/source

FROM base AS actor
# For MJX on a GPU: --build-arg EXTRAS="--extra mjx jax[cuda13]"
ARG EXTRAS=""
RUN uv pip install --quiet -r /opt/pyproject.toml --extra dash $EXTRAS
COPY --from=package /opt/package /opt/venv
USER 1000

FROM base AS with-reverb
# Reverb's server loads one library of TensorFlow's, and none of the other gigabyte.
RUN uv venv --quiet --no-project /opt/reverb \
    && UV_COMPILE_BYTECODE=0 uv pip install --quiet --python /opt/reverb --no-deps \
        dm-reverb==0.14.0 tensorflow-cpu==2.15.1 \
    && find /opt/reverb/lib/python3.11/site-packages/tensorflow -mindepth 1 -maxdepth 1 \
        ! -name __init__.py ! -name libtensorflow_framework.so.2 ! -name '*NOTICES*' \
        -exec rm -r {} + \
    && uv pip install --quiet -r /opt/pyproject.toml --extra replay
ENV ONSTAGE_REVERB_PYTHON=/opt/reverb/bin/python

FROM with-reverb AS replay
COPY --from=package /opt/package /opt/venv
USER 1000

FROM with-reverb AS learner
# Empty takes torch's default build, which has CUDA and is some 4 GB larger.
ARG TORCH=cpu
RUN echo triton >/opt/unused.txt \
    && uv pip install --quiet ${TORCH:+--torch-backend=$TORCH} -r /opt/pyproject.toml \
        --extra learner --extra dash --excludes /opt/unused.txt
COPY --from=package /opt/package /opt/venv
USER 1000
