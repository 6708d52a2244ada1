# The checks, and the deployments on a real engine and a real cluster.
name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    # Named, so that a failure within a pipeline counts.
    shell: bash

jobs:
  testcontainers:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        # The compatibility checks compare with the last release.
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Make sure that NATS and Postgres will be containers
        run: |
          make .venv/.installed
          .venv/bin/python -c 'from longhaul.testing.servers import docker_answers; assert docker_answers()'
      - run: .ci/run

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        profiles: ["", "scripted,s3,monitoring"]
    env:
      COMPOSE_PROFILES: ${{ matrix.profiles }}
      LONGHAUL_BUILD_COMMIT: ${{ github.sha }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: make .venv/.installed
      - name: Point the agents at the scripted model
        if: matrix.profiles
        run: cp infra/compose/scripted.env .env
      - run: docker compose up --build --wait
      - name: Run a turn, and find its trace
        run: |
          url=$(docker compose run --rm -T secrets nats-url)
          echo "::add-mask::$url"
          echo "LONGHAUL_NATS_URL=$url" >> "$GITHUB_ENV"
          LONGHAUL_NATS_URL=$url .venv/bin/python -m tests.infra.turn
          timeout 60 bash -c 'until curl -fsS "http://127.0.0.1:16686/api/traces?service=longhaul-runtime" | grep -q invoke_agent; do sleep 1; done'
      - name: Run each agent of the worker image
        if: matrix.profiles
        run: |
          for agent in claude codex acp:opencode; do
            curl -fsS http://127.0.0.1:8060/api/chat \
              -H "Authorization: Bearer $(.venv/bin/longhaul token create "${agent#acp:}")" \
              --json "$(jq -n --arg agent "$agent" '{$agent, message: ([{say: "hello"}] | tojson)}')" \
              | jq -e '.text == "hello"'
          done
      - name: Find seven targets in Prometheus, through Grafana, and the dashboard
        if: matrix.profiles
        run: |
          password=$(docker compose run --rm -T secrets show | sed -n 's/^GRAFANA_PASSWORD=//p')
          grafana() { curl -fsS -u "admin:$password" "http://127.0.0.1:3000/api/$1"; }
          grafana 'search?type=dash-db' | jq -e 'length == 1'
          until grafana 'datasources/proxy/uid/prometheus/api/v1/query?query=sum(up)' \
            | jq -e '.data.result[0].value[1] == "7"'; do sleep 2; done
        timeout-minutes: 3
      - name: Keep secrets and data across down and up
        run: |
          docker compose down
          docker compose up --wait
          .venv/bin/python -m tests.infra.turn
          docker compose run --rm -T operator verify
      - name: Restore a backup on empty volumes
        run: |
          docker compose run --rm -T operator backup - > "$RUNNER_TEMP/backup"
          docker compose run --rm -T secrets show > "$RUNNER_TEMP/secrets"
          docker compose down --volumes
          cat "$RUNNER_TEMP/secrets" >> .env
          docker compose run --rm -T operator restore - < "$RUNNER_TEMP/backup"
          docker compose up --wait
          docker compose run --rm -T operator verify
      - if: failure()
        run: docker compose logs --no-color

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: helm/kind-action@v1
        with: {cluster_name: kind}
      - run: make .venv/.installed
      - name: Build the images
        run: |
          for target in services worker; do
            docker build -f infra/Dockerfile --target "$target" -t "longhaul-$target:ci" .
            kind load docker-image "longhaul-$target:ci"
          done
      - name: Start KEDA, NATS and Postgres
        run: |
          helm install keda keda --repo https://kedacore.github.io/charts -n keda --create-namespace --wait
          nats=$(openssl rand -hex 24) worker=$(openssl rand -hex 24) postgres=$(openssl rand -hex 24)
          echo "::add-mask::$nats"
          echo "LONGHAUL_NATS_URL=nats://longhaul:$nats@127.0.0.1:4222" >> "$GITHUB_ENV"
          kubectl create secret generic servers --from-file=infra/nats.conf \
            --from-literal=passwords.conf="$(printf 'NATS_PASSWORD: "%s"\nNATS_WORKER_PASSWORD: "%s"' "$nats" "$worker")" \
            --from-literal=postgres="$postgres"
          kubectl create secret generic longhaul \
            --from-literal=nats_url="nats://longhaul:$nats@nats:4222" \
            --from-literal=worker_nats_url="nats://worker:$worker@nats:4222" \
            --from-literal=postgres_url="postgresql://postgres:$postgres@postgres:5432/postgres" \
            --from-literal=secret_keys="$(openssl rand -hex 24)"
          kubectl apply -f .github/kind/servers.yaml
          kubectl wait --for=condition=Ready --timeout=3m pod/nats pod/postgres
      - run: helm install longhaul infra/helm/longhaul -f .github/kind/values.yaml --wait --timeout 10m
      - name: Run a turn on a worker that KEDA starts for it, and another after an upgrade
        run: |
          kubectl wait --for=jsonpath='{.spec.replicas}'=0 --timeout=3m deploy/longhaul-worker-default
          turn() {
            kubectl port-forward service/nats 4222 & nats=$!
            kubectl port-forward service/longhaul-gateway 8060 & gateway=$!
            curl -fsS --retry 20 --retry-all-errors http://127.0.0.1:8060/api/health
            .venv/bin/python -m tests.infra.turn
            kill "$nats" "$gateway"
            wait
          }
          turn
          helm upgrade longhaul infra/helm/longhaul -f .github/kind/values.yaml --set settings.log_level=debug --wait
          # A port is forwarded to one pod, which must not be one that is leaving.
          until [ "$(kubectl get pods -l app.kubernetes.io/component=gateway -o name | wc -l)" = 1 ]; do sleep 1; done
          turn
          kubectl exec deploy/longhaul-operator -- longhaul verify
        timeout-minutes: 12
      - name: Check that the journal reaches Postgres, and the gateway does not
        run: |
          reach() { kubectl exec "deploy/longhaul-$1" -- python -c 'import socket; socket.create_connection(("postgres", 5432), 5)'; }
          reach journal
          if reach gateway; then exit 1; fi
      - if: failure()
        run: |
          kubectl get all,scaledobjects
          kubectl describe pods
          kubectl logs --prefix --tail=100 --max-log-requests=20 -l app.kubernetes.io/name=longhaul
