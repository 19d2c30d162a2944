# The image of the Flex Template's launcher, of Dataflow's workers and of Flink's worker pool.
# Build it from the root of a clone: docker build -f templates/Dockerfile .
# With --build-arg DEVICE=gpu it is for workers that have a GPU, and several GB larger.
ARG BEAM=2.78.0
ARG LAUNCHER=latest
ARG DEVICE=cpu
FROM apache/beam_python3.11_sdk:${BEAM} AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:${LAUNCHER} AS launcher

FROM python:3.11-slim AS cpu
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.7.1

# This release brings the libraries of CUDA 12.6, which any driver from 525 on runs. Later ones need
# CUDA 13 and driver 580. Dataflow mounts its driver under /usr/local/nvidia.
FROM python:3.11-slim AS gpu
RUN pip install --no-cache-dir torch==2.7.1
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# hadolint ignore=DL3006
FROM ${DEVICE}
ARG BEAM
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /src
COPY setup.py pyproject.toml requirements.txt README.md ./
COPY package package
COPY models models
COPY operators operators
COPY pipelines pipelines
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "apache-beam[gcp]==${BEAM}" ".[kafka,onnx]" && pip check

WORKDIR /template
COPY templates/launcher.py ./
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launcher.py \
    NUMBA_CACHE_DIR=/tmp/numba
ENTRYPOINT ["/opt/apache/beam/boot"]
