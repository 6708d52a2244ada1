# longhaul with one container for each service; see docs/compose.md. Make the secrets once:
#   (umask 077; for n in NATS_PASSWORD NATS_WORKER_PASSWORD POSTGRES_PASSWORD SECRET_KEYS; do echo "$n=$(openssl rand -hex 24)"; done >> .env)
name: longhaul

x-service: &service
  build: {context: ., dockerfile: infra/Dockerfile, args: [LONGHAUL_BUILD_COMMIT]}
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, test, -e, /dev/shm/longhaul.ready]
    interval: 2s
    start_period: 5m

x-environment: &environment
  LONGHAUL_NATS_URL: nats://longhaul:${NATS_PASSWORD:?make .env with the line at the top of docker-compose.yml}@nats:4222
  # In memory, so that a restarted container is not taken for ready.
  LONGHAUL_READY_FILE: /dev/shm/longhaul.ready
  # A name with no value is passed on only if the shell or .env sets it.
  LONGHAUL_LOG_LEVEL:
  LONGHAUL_TENANTS:
  LONGHAUL_TRACE_CONTENT:
  OTEL_EXPORTER_OTLP_COMPRESSION:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:
  OTEL_EXPORTER_OTLP_TIMEOUT:
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:
  OTEL_EXPORTER_OTLP_TRACES_HEADERS:
  OTEL_RESOURCE_ATTRIBUTES:
  OTEL_SDK_DISABLED:
  OTEL_SERVICE_NAME:
  OTEL_TRACES_EXPORTER:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:

x-with-log: &with-log
  <<: *service
  environment: &log-environment
    <<: *environment
    LONGHAUL_POSTGRES_URL: postgresql://longhaul:${POSTGRES_PASSWORD:?make .env with the line at the top of docker-compose.yml}@postgres:5432/longhaul
  networks: [bus, database]
  depends_on:
    nats: {condition: service_healthy}
    postgres: {condition: service_healthy}

# The binder encrypts credentials, and the journal opens them for a worker.
x-with-keys: &with-keys
  <<: *with-log
  environment:
    <<: *log-environment
    LONGHAUL_AUTHORITY__ISSUER:
    LONGHAUL_AUTHORITY__JWKS:
    LONGHAUL_SECRET_KEYS: ${SECRET_KEYS:?add a key of at least 32 characters to .env, as docs/compose.md shows}

services:
  nats:
    image: nats:2.11-alpine
    command: [--config, /etc/nats/longhaul.conf]
    restart: unless-stopped
    environment:
      # The inner quotes keep nats-server from reading a password that starts with a digit as a number.
      NATS_PASSWORD: '"${NATS_PASSWORD:?make .env with the line at the top of docker-compose.yml}"'
      NATS_WORKER_PASSWORD: '"${NATS_WORKER_PASSWORD:?make .env with the line at the top of docker-compose.yml}"'
    volumes:
      - ./infra/nats.conf:/etc/nats/longhaul.conf:ro
      - nats:/data
    networks: [bus]
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      start_period: 1m

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      POSTGRES_USER: longhaul
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make .env with the line at the top of docker-compose.yml}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      # Over TCP, where the server that only initialises the database does not listen.
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, longhaul]
      interval: 2s
      start_period: 5m

  binder:
    <<: *with-keys
    command: [serve, binder]

  journal:
    <<: *with-keys
    command: [serve, journal]

  rpc:
    <<: *with-log
    command: [serve, rpc]

  payloads:
    <<: *service
    command: [serve, payloads]
    environment:
      <<: *environment
      LONGHAUL_PAYLOAD_STORE: /var/lib/longhaul/payloads
      LONGHAUL_PAYLOADS_LISTEN: 0.0.0.0:8070
      # Grants name the first for products on the host, and the second for the other containers.
      LONGHAUL_PAYLOADS_URL: http://127.0.0.1:${PAYLOADS_PORT:-8070}
      LONGHAUL_PAYLOADS_INTERNAL_URL: http://payloads:8070
    volumes: ["payloads:/var/lib/longhaul/payloads"]
    networks: [bus]
    ports: ["127.0.0.1:${PAYLOADS_PORT:-8070}:8070"]
    depends_on:
      nats: {condition: service_healthy}

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *environment
      LONGHAUL_GATEWAY__LISTEN: 0.0.0.0:8060
      LONGHAUL_GATEWAY__URL:
    networks: [bus]
    ports: ["127.0.0.1:${GATEWAY_PORT:-8060}:8060"]
    depends_on:
      journal: {condition: service_healthy}

  runtime:
    <<: *service
    command: [serve, runtime]
    # Beyond drain_seconds, so that running tool calls finish and their sessions are handed over.
    stop_grace_period: 150s
    environment:
      <<: *environment
      LONGHAUL_NATS_URL: nats://worker:${NATS_WORKER_PASSWORD:?make .env with the line at the top of docker-compose.yml}@nats:4222
      # A container's own name changes when it is made again, and a mounted folder does not move.
      LONGHAUL_HOST: compose
      LONGHAUL_WORK_DIR: /var/lib/longhaul/work
      ANTHROPIC_API_KEY:
      ANTHROPIC_AUTH_TOKEN:
      ANTHROPIC_BASE_URL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      GEMINI_API_KEY:
      GOOGLE_GEMINI_BASE_URL:
      CLAUDE_CODE_OAUTH_TOKEN:
    volumes: ["work:/var/lib/longhaul/work"]
    networks: [bus]
    depends_on:
      journal: {condition: service_healthy}
      payloads: {condition: service_healthy}

networks:
  bus:
  database: {internal: true}

volumes:
  nats:
  payloads:
  postgres:
  work:
