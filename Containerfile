# podman build --format docker -t hermes-actors .
# The default format, OCI, drops the health check. See "In a container" in docs/operations.md.

# Any image with Python 3.11 or newer and pip 22.3 or newer will do, since no step needs a shell.
ARG BASE=python:3.13-slim
FROM ${BASE}

COPY pyproject.toml constraints.txt README.md LICENSE /usr/src/hermes-actors/
COPY src /usr/src/hermes-actors/src
RUN ["python3", "-m", "venv", "--without-pip", "/opt/hermes-actors"]
RUN ["python3", "-m", "pip", "--python", "/opt/hermes-actors/bin/python", "install", \
     "--no-cache-dir", "--constraint", "/usr/src/hermes-actors/constraints.txt", \
     "/usr/src/hermes-actors[postgres]"]

COPY container/*.py /opt/hermes-actors/
RUN ["python3", "/opt/hermes-actors/add_user.py", "10001", "/home/gateway", "/var/lib/hermes-actors"]

ENV PATH=/opt/hermes-actors/bin:$PATH \
    HOME=/home/gateway \
    HERMES_ACTORS_HOME=/var/lib/hermes-actors
# The user is a number, so that an orchestrator can tell that it is not root.
USER 10001:10001
WORKDIR /home/gateway
VOLUME /var/lib/hermes-actors
EXPOSE 8901

HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python3", "-I", "-S", "/opt/hermes-actors/health.py", "8901"]
ENTRYPOINT ["python3", "-I", "-S", "/opt/hermes-actors/init.py", "hermes-actors"]
CMD ["run", "--listen", "0.0.0.0:8901"]
