# DATA=/path/to/tfrecords docker compose -f docker/compose.yaml up --build
#
# The containers share only the socket's volume. The batches' memory crosses the socket as a
# descriptor, so neither `ipc: host` nor `shm_size` is needed.

x-confined: &confined
  build:
    context: ..
    dockerfile: docker/Dockerfile
  network_mode: none
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  sidecar:
    <<: *confined  # to read from an object store, give it a network
    volumes:
      - socket:/run/prefetchd
      - cache:/var/cache/prefetchd
      - ./sidecar.toml:/etc/prefetchd/sidecar.toml:ro
      - ${DATA:?set DATA to a folder of TFRecord files that user 10001 can read}:/data:ro

  trainer:
    <<: *confined  # put your own image here, with prefetchd installed
    entrypoint: [python, /opt/prefetchd/trainer.py]
    user: "10002"
    group_add: ["10001"]
    healthcheck:
      disable: true
    depends_on: [sidecar]
    volumes:
      - socket:/run/prefetchd

volumes:
  socket:
  cache:
