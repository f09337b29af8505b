FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY sql sql
COPY worker worker
RUN python -m venv --without-pip /opt/unstale \
    && python -m pip --python /opt/unstale/bin/python install --no-cache-dir --constraint requirements.lock .

FROM python:3.13-slim
COPY --from=build /opt/unstale /opt/unstale
# Mount the map here, or COPY it in an image of your own.
ENV UNSTALE_CONFIG=/etc/unstale/unstale.toml \
    PATH=/opt/unstale/bin:$PATH
USER 10001:10001
EXPOSE 9410
# Alive, not ready: a restart would not bring back a Postgres or a Redis that is down.
HEALTHCHECK --interval=10s --timeout=5s --start-period=15s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9410); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["unstale"]
CMD ["run", "--listen", "0.0.0.0:9410"]
