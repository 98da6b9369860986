# From the project's root: docker build -f deploy/Dockerfile -t fieldlink .
FROM python:3.14-slim

# rasterio's wheels need the system's libexpat.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /opt/fieldlink/
COPY src /opt/fieldlink/src
COPY pipelines /opt/fieldlink/pipelines
RUN pip install --no-cache-dir "/opt/fieldlink[stac]"

ENV MALLOC_MMAP_THRESHOLD_=33554432 \
    MALLOC_TRIM_THRESHOLD_=67108864 \
    NUMBA_CACHE_DIR=/tmp/numba
RUN useradd --create-home --uid 1000 fieldlink
USER 1000
WORKDIR /data
CMD ["fieldlink", "--help"]
