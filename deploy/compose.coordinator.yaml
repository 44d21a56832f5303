# docker compose -f deploy/compose.coordinator.yaml run --rm link server init --host NAME
# docker compose -f deploy/compose.coordinator.yaml up -d
# docker compose -f deploy/compose.coordinator.yaml exec link server invite yale   (and run, status, stop, revoke)
# docker compose -f deploy/compose.coordinator.yaml cp link:/var/lib/prostafed/yale.invite .
name: prostafed-coordinator

services:
  link:
    image: prostafed
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [server, start]
    # So that the dashboard is on the host's own loopback, and limits on rate see each caller's address.
    network_mode: host
    volumes:
      - state:/var/lib/prostafed
      - ${STUDIES:-../studies}:/studies:ro
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped

volumes:
  state:
