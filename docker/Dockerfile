# Build from the top of the checkout: docker build -f docker/Dockerfile -t wsiproc .
FROM python:3.14-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY wsiproc /src/wsiproc
RUN python -m venv /opt/wsiproc \
    && /opt/wsiproc/bin/pip install --no-cache-dir "/src[s3]"

FROM python:3.14-slim
COPY --from=build /opt/wsiproc /opt/wsiproc
# Kernels compile for the processor that runs them, into a folder that any user id can write.
ENV PATH=/opt/wsiproc/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    OPENBLAS_NUM_THREADS=1
RUN useradd --uid 10001 --create-home wsiproc
USER 10001
WORKDIR /home/wsiproc
CMD ["wsiproc", "--help"]
