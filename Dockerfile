ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# cpu or cuda. torch's default build is the CUDA one; the CPU build has an index of its own.
ARG TORCH=cpu
ARG TENSOROPS_TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/tensorops/bin:$PATH
WORKDIR /src
COPY requirements.lock ./
RUN python -m venv /opt/tensorops \
    && case "$TORCH" in \
        cpu) pip install --no-deps --constraint requirements.lock \
            ${TENSOROPS_TORCH_INDEX:+--index-url "$TENSOROPS_TORCH_INDEX"} torch ;; \
        cuda) ;; \
        *) echo "TORCH must be cpu or cuda" >&2; exit 1 ;; \
    esac
# Dependencies before sources, so that a change to the code does not install them again.
COPY pyproject.toml ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = p['optional-dependencies']; \
print(*p['dependencies'], *extras['server'], *extras['cluster'], *extras['delta'], \
sep='\n')" >requirements.txt \
    && pip install --constraint requirements.lock --requirement requirements.txt
COPY README.md LICENSE ./
COPY client client
COPY service service
RUN pip install --no-deps .

FROM ${BASE_IMAGE}
ARG TORCH=cpu
# Triton compiles the launcher of the fused hash kernel with gcc.
RUN if [ "$TORCH" = cuda ]; then \
        apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin tensorops \
    && install -d -o 10001 -g 10001 /var/cache/tensorops
COPY --from=build /opt/tensorops /opt/tensorops
# GKE mounts the GPU's driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/tensorops/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/tensorops/numba \
    TRITON_CACHE_DIR=/var/cache/tensorops/triton \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    TENSOROPS_HOST=0.0.0.0
USER 10001:10001
# On another CPU model the server compiles again when it starts, and keeps that in the volume.
RUN python -c "import tensorops_server.server.process.worker, tensorops_server.jobs.fitting.phases; \
from tensorops_server.engine.cpu import jit, sql; jit.compile_all()"
VOLUME /var/cache/tensorops
EXPOSE 8000 50051
HEALTHCHECK --interval=5s --timeout=5s --start-period=120s \
    CMD python -I /opt/tensorops/lib/python3*/site-packages/tensorops_server/server/process/probe.py
ENTRYPOINT ["tensorops"]
CMD ["serve"]
