# docker build --target cpu -t cinesr:cpu .
# docker build --target cuda -t cinesr:cuda .    (needs the NVIDIA Container Toolkit to run)

FROM python:3.12-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source && cp /source/constraints.txt /wheels

FROM python:3.12-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore CINESR_DATA_DIR=/var/lib/cinesr
RUN useradd --uid 10001 --create-home cinesr && install -d -o cinesr -m 700 /var/lib/cinesr
VOLUME /var/lib/cinesr
EXPOSE 11112 8080
# Beyond loopback the node starts only with CINESR_ALLOWED_SENDERS and CINESR_HTTP_PASSWORD.
ENV CINESR_HOST=0.0.0.0
ENTRYPOINT ["cinesr"]
CMD ["serve"]

# PyTorch's standard build brings its own CUDA libraries, so only the driver comes from the host.
FROM base AS cuda
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /wheels/constraints.txt /wheels/*.whl
USER 10001

FROM base AS cpu
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /wheels/constraints.txt --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --constraint /wheels/constraints.txt /wheels/*.whl
USER 10001
