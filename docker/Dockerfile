# From the project's root:  docker build -f docker/Dockerfile -t prefetchd .

# Any Debian or Ubuntu image whose python3 is 3.11 or later.
ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && if [ "$(command -v python3)" = /usr/bin/python3 ]; then \
        apt-get install -y --no-install-recommends python3-dev python3-venv; \
    fi
COPY . /src
# Such as "metrics,remote", to read from object stores too.
ARG EXTRAS=metrics
RUN python3 -m venv /opt/prefetchd \
    && /opt/prefetchd/bin/pip install --no-cache-dir "/src[${EXTRAS}]" \
    && /opt/prefetchd/bin/pip uninstall -y pip setuptools

FROM ${BASE}
COPY --from=build /opt/prefetchd /opt/prefetchd
COPY docker/trainer.py /opt/prefetchd/trainer.py
ENV PATH=/opt/prefetchd/bin:$PATH \
    PREFETCHD_CACHE_DIR=/var/cache/prefetchd
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin prefetchd \
    && install -d -o prefetchd -g prefetchd /run/prefetchd /var/cache/prefetchd
USER 10001:10001
# The extension is optional in a source build, so make sure that the image has it.
RUN python -c "import prefetchd.native._ext"
HEALTHCHECK --interval=10s --start-period=60s CMD ["prefetchd", "status", "/etc/prefetchd/sidecar.toml"]
ENTRYPOINT ["prefetchd"]
CMD ["serve", "/etc/prefetchd/sidecar.toml"]
