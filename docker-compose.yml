# The whole system on one machine, with the demo's app. See docs/service.md.

x-image: &image
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-lasting: &lasting
  restart: unless-stopped
  stop_grace_period: 20s

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 30s

# Only the processor and the servers reach Kafka.
x-on-kafka: &on-kafka
  <<: *image
  environment: &kafka-environment
    ROLLBACK_LEDGER_URL: kafka://kafka:19092
    ROLLBACK_LEDGER_KAFKA_STATE_DIR: /var/lib/rollback-ledger/copies
  volumes: ["copies:/var/lib/rollback-ledger/copies"]
  depends_on:
    topics: { condition: service_completed_successfully }

x-server: &server
  <<: [*on-kafka, *lasting]
  command: serve --host 0.0.0.0 --port 8000 --allow-host nginx
  environment:
    <<: *kafka-environment
    ROLLBACK_LEDGER_TOKENS: "${ROLLBACK_LEDGER_TOKENS:-\
      demo:operator:only-for-this-machine,\
      prometheus:viewer:prometheus-on-this-machine,\
      agent:agent@helpdesk:agent-on-this-machine,\
      worker:worker@helpdesk:worker-on-this-machine,\
      poller:poller@helpdesk:poller-on-this-machine}"
  healthcheck:
    <<: *healthcheck
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

# The app's processes are thin clients: each has an address and a token, and no copy of the ledger.
x-thin-client: &thin-client
  <<: *image
  environment: &thin-environment
    ROLLBACK_LEDGER_URL: http://nginx:8000
    ROLLBACK_LEDGER_ALLOW_HTTP: "1" # Compose's network does not leave this machine.
    ROLLBACK_LEDGER_SITE: /var/lib/rollback-ledger/site
    ROLLBACK_LEDGER_DEMO_SIMULATORS: http://simulators:8500
  volumes: ["site:/var/lib/rollback-ledger/site"]
  depends_on:
    nginx: { condition: service_healthy }

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    environment:
      # Any setting here replaces the image's whole default configuration.
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      timeout: 30s

  topics:
    <<: *on-kafka
    command: topics create
    restart: on-failure
    depends_on:
      kafka: { condition: service_healthy }

  processor:
    <<: [*on-kafka, *lasting]
    command: processor --metrics-host 0.0.0.0 --metrics-port 9464
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/metrics')"]

  server-1: *server

  server-2: *server

  nginx:
    image: nginx:1.28-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./deploy/nginx:/etc/nginx/conf.d:ro"]
    depends_on:
      server-1: { condition: service_healthy }
      server-2: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8000/readyz"]

  worker:
    <<: [*thin-client, *lasting]
    command: worker rollback_ledger.demo.app:actions --no-probes
    environment:
      <<: *thin-environment
      ROLLBACK_LEDGER_TOKEN: ${ROLLBACK_LEDGER_WORKER_TOKEN:-worker-on-this-machine}

  poller:
    <<: [*thin-client, *lasting]
    command: poller rollback_ledger.demo.app:actions
    environment:
      <<: *thin-environment
      ROLLBACK_LEDGER_TOKEN: ${ROLLBACK_LEDGER_POLLER_TOKEN:-poller-on-this-machine}

  simulators:
    <<: [*image, *lasting]
    command: simulators --host 0.0.0.0 --port 8500
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8500/healthz')"]

  # An agent whose runs fail. Start it with: docker compose run --rm demo
  demo:
    <<: *thin-client
    command: demo --attach --runs 3 --seed 2
    profiles: [demo]
    restart: "no"
    environment:
      <<: *thin-environment
      ROLLBACK_LEDGER_TOKEN: ${ROLLBACK_LEDGER_AGENT_TOKEN:-agent-on-this-machine}
    depends_on:
      nginx: { condition: service_healthy }
      processor: { condition: service_healthy }
      worker: { condition: service_started }
      poller: { condition: service_started }
      simulators: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/rollback-ledger.json
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  copies:
  site:
  prometheus:
  grafana:
