# A whole fleet on one machine. See docs/operating.md.
#
#   printf 'REDIS_PASSWORD=%s\nLOOPX_API_TOKEN=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env
#   docker compose up --build --detach --scale worker=3
#
# For agents, add AGENTS="@anthropic-ai/claude-code @openai/codex" to .env. Then log in, once:
#
#   docker compose exec worker claude auth login
#   docker compose exec worker codex login --device-auth

name: loopx

x-environment: &environment
  LOOPX_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env to the output of `openssl rand -hex 24`}@redis:6379/0

x-forge: &forge
  LOOPX_FORGE: ${LOOPX_FORGE:-}
  LOOPX_FORGE_URL: ${LOOPX_FORGE_URL:-}
  LOOPX_FORGE_TOKEN: ${LOOPX_FORGE_TOKEN:-}
  LOOPX_FORGE_POLL: ${LOOPX_FORGE_POLL:-}

x-sandbox: &sandbox
  LOOPX_SANDBOX: ${LOOPX_SANDBOX:-}
  LOOPX_SANDBOX_NETWORK: ${LOOPX_SANDBOX_NETWORK:-}
  LOOPX_SANDBOX_READ: ${LOOPX_SANDBOX_READ:-}
  LOOPX_SANDBOX_WRITE: ${LOOPX_SANDBOX_WRITE:-}

x-loopx: &loopx
  build:
    context: .
    args:
      AGENTS: ${AGENTS:-}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: { condition: service_healthy }
  logging: &logging
    driver: local # It rotates, which the default driver does not.

x-check-timing: &check-timing
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 30s

# The file is in the container's own /tmp, so another worker cannot vouch for this one.
x-recently-healthy: &recently-healthy
  <<: *check-timing
  test: [CMD-SHELL, 'find "$$LOOPX_HEALTH_FILE" -newermt "20 seconds ago" | grep -q .']

services:
  redis:
    image: redis:7-bookworm
    user: redis
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: *logging
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env to the output of `openssl rand -hex 24`}
    # The configuration comes on standard input, which keeps the password off the command line.
    command:
      - sh
      - -c
      - |
        case "$$REDISCLI_AUTH" in *[!A-Za-z0-9._~-]*)
          echo "REDIS_PASSWORD goes into a URL: use only letters, digits and . _ ~ -" >&2
          exit 2
        esac
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        requirepass $$REDISCLI_AUTH
        dir /data
        appendonly yes
        appendfsync always
        save ""
        maxmemory-policy noeviction
        END
    volumes: ["redis:/data"]
    healthcheck:
      <<: *check-timing
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 2s

  worker:
    <<: *loopx
    command: [celery, -A, loopx, worker, -c, "${WORKER_SLOTS:-4}"]
    # Keys for agents and checks. A goal names the ones that it needs in `host.env`.
    env_file: [{ path: agents.env, required: false }]
    environment:
      <<: [*environment, *forge, *sandbox]
      LOOPX_HEALTH_FILE: /tmp/worker-health
      LOOPX_RETENTION: ${LOOPX_RETENTION:-}
      LOOPX_CAPABILITIES: ${LOOPX_CAPABILITIES:-}
      LOOPX_NOTIFY: ${LOOPX_NOTIFY:-}
      LOOPX_LARK_WEBHOOK: ${LOOPX_LARK_WEBHOOK:-}
      LOOPX_LARK_SECRET: ${LOOPX_LARK_SECRET:-}
      LOOPX_LARK_SENDERS: ${LOOPX_LARK_SENDERS:-}
      LOOPX_SHUTDOWN_GRACE: 20s
    stop_grace_period: 30s # The grace above, and 10 s to stop and settle what outlasts it.
    volumes: ["home:/var/lib/loopx", "logins:/home/loopx"]
    # Docker's defaults keep a sandbox from starting, LoopX's or Codex's. To allow one, at the
    # price of a weaker container, add this to the worker in compose.override.yaml:
    #   security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    healthcheck: *recently-healthy

  beat:
    <<: *loopx
    command: [celery, -A, loopx, beat]
    environment:
      <<: *environment
      LOOPX_HEALTH_FILE: /tmp/beat-health
    healthcheck: *recently-healthy

  flower:
    <<: *loopx
    command: [celery, -A, loopx, flower, --address=0.0.0.0, --port=5555]
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: loopx:${LOOPX_API_TOKEN:?set it in .env to the output of `openssl rand -hex 24`}
    ports: ["127.0.0.1:${FLOWER_HOST_PORT:-5555}:5555"]
    healthcheck:
      <<: *check-timing
      test: [CMD, python, -Ic, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:5555/healthcheck')"]

  web:
    <<: *loopx
    command: [loopx, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: [*environment, *forge, *sandbox]
      LOOPX_FORGE_SECRET: ${LOOPX_FORGE_SECRET:-}
      LOOPX_API_TOKEN: ${LOOPX_API_TOKEN:?set it in .env to the output of `openssl rand -hex 24`}
      LOOPX_LARK_ENCRYPT_KEY: ${LOOPX_LARK_ENCRYPT_KEY:-}
      LOOPX_LARK_VERIFICATION_TOKEN: ${LOOPX_LARK_VERIFICATION_TOKEN:-}
      LOOPX_LARK_SENDERS: ${LOOPX_LARK_SENDERS:-}
    ports: ["127.0.0.1:${WEB_HOST_PORT:-8000}:8000"]
    volumes: ["home:/var/lib/loopx"]
    healthcheck:
      <<: *check-timing
      test: [CMD, python, -Ic, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]

volumes:
  redis:
  home:
  logins:
