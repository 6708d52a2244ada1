# A machine that boots systemd, and has longhaul and the servers that `longhaul up` starts.
ARG WORKER
FROM $WORKER
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends dbus libpam-systemd nats-server polkitd postgresql systemd \
    && rm -rf /var/lib/apt/lists/* \
    && systemctl mask nats-server postgresql postgresql@15-main
# Under cgroup v1 in a container, systemd is not told that a killed service's children have gone,
# and waits out the time for a stop.
RUN for scope in system user; do \
        mkdir -p /etc/systemd/$scope/longhaul.service.d \
        && printf '[Service]\nTimeoutStopSec=20\n' > /etc/systemd/$scope/longhaul.service.d/stop.conf; \
    done
ENTRYPOINT ["/lib/systemd/systemd"]
CMD []
