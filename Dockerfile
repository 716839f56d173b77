FROM python:3.11-slim-trixie

# Add the system packages that your checks need here.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git git-lfs nodejs npm openssh-client \
    && rm -rf /var/lib/apt/lists/*

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 loopx \
    && install -d -o loopx -g loopx -m 700 /var/lib/loopx \
    && install -d -o loopx -g loopx /opt/agents

# Agent programs, as npm packages: --build-arg AGENTS="@anthropic-ai/claude-code @openai/codex".
# They are outside the home, so that a volume there never hides an upgrade.
ARG AGENTS=""
USER loopx
RUN [ -z "$AGENTS" ] || npm install --global --prefix /opt/agents --cache /tmp/npm $AGENTS \
    && rm -rf /tmp/npm

USER root
COPY . /usr/src/loopx
RUN pip install --no-cache-dir --constraint /usr/src/loopx/constraints.txt /usr/src/loopx

ENV LOOPX_HOME=/var/lib/loopx PATH=$PATH:/opt/agents/bin PYTHONUNBUFFERED=1
USER loopx
WORKDIR /home/loopx
CMD ["celery", "-A", "loopx", "worker"]
