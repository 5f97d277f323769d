# A whole site: deploy/make-env && docker compose up --build
# COMPOSE_PROFILES in .env chooses the worker, gpu or cpu. See docs/install.md.
name: cinesr

x-environment: &environment
  CINESR_DATABASE_URL: postgresql://cinesr@postgres:5432/cinesr
  CINESR_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env}
  CINESR_BROKER_URL: redis://redis:6379/0
  CINESR_BROKER_PASSWORD: ${REDIS_PASSWORD:?run deploy/make-env}
  CINESR_LOG_FORMAT: json
  TZ: ${TZ:-UTC}

x-cinesr: &cinesr
  image: cinesr:cpu
  build: {context: ., target: cpu}
  environment: *environment
  volumes: ["spool:/var/lib/cinesr"]
  networks: [private]
  depends_on:
    service: {condition: service_healthy}  # it makes and upgrades the database
  init: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 40s

services:
  service:
    <<: *cinesr
    command: [serve, --workers, "0"]
    environment:
      <<: *environment
      CINESR_HOST: 0.0.0.0
      CINESR_ALLOWED_SENDERS: ${ALLOWED_SENDERS:?run deploy/make-env}
      CINESR_HTTP_PASSWORD: ${CONSOLE_PASSWORD:?run deploy/make-env}
      CINESR_PACS: ${PACS:-ORTHANC@orthanc:4242}
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:11112:11112
      - ${LISTEN_ADDRESS:-127.0.0.1}:8080:8080
    networks: [default, private]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 10s
      start_period: 60s

  worker-gpu:
    <<: *cinesr
    profiles: [gpu]
    image: cinesr:cuda
    build: {context: ., target: cuda, args: {TORCH_INDEX: "${TORCH_INDEX:-}"}}
    command: [worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  worker-cpu:
    <<: *cinesr
    profiles: [cpu]
    image: cinesr:cpu-worker
    command: [worker, --device, cpu]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: cinesr
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [private]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, cinesr]
      interval: 5s
    restart: unless-stopped

  redis:
    image: redis:7.4
    # Messages are only wake-ups, so nothing is saved.
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?run deploy/make-env}
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
    networks: [private]
    restart: unless-stopped

  # A PACS to try the node with. Set PACS in .env to send to your own instead.
  orthanc:
    image: orthancteam/orthanc:24.12.0
    environment:
      ORTHANC__DICOM_AET: ORTHANC
      ORTHANC__DICOM_MODALITIES: '{"cinesr": ["CINESR", "service", 11112]}'
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?run deploy/make-env}"}'
    ports: ["127.0.0.1:8042:8042"]
    volumes: ["orthanc:/var/lib/orthanc/db"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.1.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.4.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/make-env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cinesr.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

networks:
  private: {internal: true}

volumes: {spool: {}, postgres: {}, orthanc: {}, prometheus: {}}
