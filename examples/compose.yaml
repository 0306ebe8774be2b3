# Kafka, Redis and the log pipeline's three programs. Nothing here has a password,
# so every port is published on loopback only.
#
#   docker compose -f examples/compose.yaml up --build              everything
#   docker compose -f examples/compose.yaml up --wait kafka redis   the servers, for go run
name: sluice-examples

x-pipeline: &pipeline
  build:
    context: ..
    dockerfile_inline: |
      FROM golang:1.26-alpine AS build
      WORKDIR /src
      COPY go.mod go.sum ./
      RUN go mod download
      COPY . .
      RUN CGO_ENABLED=0 go build -o /logpipeline ./examples/logpipeline

      FROM alpine:3
      COPY --from=build /logpipeline /usr/local/bin/
      USER nobody
      ENTRYPOINT ["logpipeline"]
  environment:
    KAFKA_BOOTSTRAP_SERVERS: kafka:19092
    REDIS_URL: redis://redis:6379
    GRPC_BIND_ADDRESS: 0.0.0.0:50051
  stop_grace_period: 30s # longer than the consumer's drain

x-often: &often
  interval: 5s
  timeout: 15s
  retries: 12

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client is sent on to the advertised address, so the host and the containers each need a listener.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      <<: *often
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  redis:
    image: redis:8-alpine
    # An id that Redis forgets can be processed again.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, -e, ping]

  consume:
    <<: *pipeline
    command: [consume, -health, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]

  serve:
    <<: *pipeline
    command: [serve]
    ports: ["127.0.0.1:50051:50051"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, nc, -z, 127.0.0.1, "50051"] # it listens only once Redis has answered

  produce:
    <<: *pipeline
    command: [produce]
    depends_on:
      consume: {condition: service_healthy}
      serve: {condition: service_healthy}
