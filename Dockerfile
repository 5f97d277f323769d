# docker build --target cpu -t cinesr:cpu .
# docker build --target cuda -t cinesr:cuda .    (needs the NVIDIA Container Toolkit to run)
#
# TORCH_INDEX chooses PyTorch's build. Empty is the standard one, for CUDA 13. For a V100 or a P40:
#   --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu126
ARG BASE_IMAGE=python:3.12-slim

FROM $BASE_IMAGE AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source && cp /source/constraints.txt /wheels

FROM $BASE_IMAGE AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore CINESR_DATA_DIR=/var/lib/cinesr
RUN useradd --uid 10001 --create-home cinesr && install -d -o cinesr -m 700 /var/lib/cinesr
VOLUME /var/lib/cinesr
EXPOSE 11112 8080
# Beyond loopback the node starts only with CINESR_ALLOWED_SENDERS and CINESR_HTTP_PASSWORD.
ENV CINESR_HOST=0.0.0.0
WORKDIR /home/cinesr
ENTRYPOINT ["cinesr"]
CMD ["serve"]

# PyTorch brings its own CUDA libraries, so only the driver comes from the host.
FROM base AS cuda
ARG TORCH_INDEX=
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /wheels/constraints.txt ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch \
    && pip install --constraint /wheels/constraints.txt /wheels/*.whl
USER 10001

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /wheels/constraints.txt ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch \
    && pip install --constraint /wheels/constraints.txt /wheels/*.whl
USER 10001
