# SITE=yale CONFIG=/etc/prostafed DATA=/srv/prostate docker compose -f deploy/compose.site.yaml up -d
#
# CONFIG holds yale.toml and yale.invite; both folders must be readable by user 10001. In the config, set
# state = "/var/lib/prostafed/state" and name the data under /data. For a GPU, add -f deploy/compose.gpu.yaml.
# To approve a study: ... exec site client approve --site /config/yale.toml --by NAME
name: prostafed-site

services:
  site:
    image: prostafed
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [client, start, --site, "/config/${SITE:?the site's name}.toml", --invite, "/config/${SITE}.invite"]
    environment: [HTTPS_PROXY, NO_PROXY]
    volumes:
      - state:/var/lib/prostafed
      - ${CONFIG:?the folder of the config and the invite}:/config:ro
      - ${DATA:?the folder of the scans and the table}:/data:ro
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped

volumes:
  state:
