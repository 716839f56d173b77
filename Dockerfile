FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git openssh-client \
    && rm -rf /var/lib/apt/lists/*

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 loopx \
    && install -d -o loopx -g loopx -m 700 /var/lib/loopx

# Install your agent programs, and the tools that your checks need, here.

COPY . /usr/src/loopx
RUN pip install --no-cache-dir --constraint /usr/src/loopx/constraints.txt /usr/src/loopx

ENV LOOPX_HOME=/var/lib/loopx PYTHONUNBUFFERED=1
USER loopx
WORKDIR /home/loopx
CMD ["celery", "-A", "loopx", "worker"]
