# From the repository's root: docker build --file deploy/Dockerfile --tag manyarms .

FROM python:3.13-slim AS build
WORKDIR /opt/source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY policies policies
COPY service service
COPY loadtest loadtest
RUN python -m venv --without-pip /opt/manyarms
RUN python -m pip --python /opt/manyarms/bin/python install --constraint constraints.txt .

FROM python:3.13-slim
# redis-server is for a container that is given no MANYARMS_REDIS_URL.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --create-home manyarms
COPY --from=build /opt/manyarms /opt/manyarms
# XDG_DATA_HOME moves the private Redis to /data. Setting MANYARMS_DATA_DIR instead would switch off
# the check that stops a Kubernetes pod from keeping its data on storage that is lost with the pod.
ENV PATH=/opt/manyarms/bin:$PATH MANYARMS_HOST=0.0.0.0 XDG_DATA_HOME=/data
USER 10001:10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s CMD ["python", "-c", "import http.client, os; \
c = http.client.HTTPConnection('127.0.0.1', int(os.getenv('MANYARMS_PORT', 8000)), 5); \
c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["manyarms"]
CMD ["serve"]
