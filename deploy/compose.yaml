# docker compose run --rm being init --public
# docker compose up --detach
name: singularity

services:
  being:
    build:
      context: ..
      dockerfile: deploy/Containerfile
    init: true
    restart: unless-stopped
    stop_grace_period: 45s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    pids_limit: 1024
    tmpfs: [/tmp]
    volumes:
      - home:/being
      - backups:/backups
      - cache:/var/cache/singularity
    logging:
      driver: local

volumes:
  home:
  backups:
  cache:
