# Build from the repository's root: docker build -f examples/cluster/Dockerfile -t watchbill .
FROM python:3.13-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY server server
COPY scheduler scheduler
COPY storage storage
RUN python -m venv /opt/watchbill && /opt/watchbill/bin/pip install --no-cache-dir ".[cluster]"

FROM python:3.13-slim-bookworm
RUN useradd --create-home --uid 10001 watchbill && install -d -o watchbill -m 700 /var/lib/watchbill
COPY --from=build /opt/watchbill /opt/watchbill
ENV PATH=/opt/watchbill/bin:$PATH WATCHBILL_CONFIG=/etc/watchbill/config.toml
USER 10001
WORKDIR /home/watchbill
EXPOSE 8470
ENTRYPOINT ["watchbill"]
CMD ["serve"]
