/* The least that a host must do, in C99 on a little-endian machine: a body that only trades momentum with a wheel.
 *
 *   cc -o minimal_host host/examples/minimal_host.c && ./minimal_host 5555
 *
 * with, in the bench:  [host]  peer = "127.0.0.1:5555"  out = "plant.wheel_momentum.z"  in = "plant.rate.z"
 */
#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define INERTIA 0.02
enum { VALUES = 1, TRUTH = 2, END = 5 };

struct packet {
    char magic[4];
    uint8_t kind, flags;
    uint16_t count;
    uint32_t list, session;
    uint64_t sequence, echo, time, until;
    double value;
};

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(argc > 1 ? atoi(argv[1]) : 5555)};
    socklen_t length = sizeof address;
    int udp = socket(AF_INET, SOCK_DGRAM, 0);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (bind(udp, (struct sockaddr *)&address, length) || getsockname(udp, (struct sockaddr *)&address, &length)) {
        perror("cannot listen");
        return 1;
    }
    printf("ready: listening at 127.0.0.1:%d\n", ntohs(address.sin_port));
    fflush(stdout);

    for (uint64_t sent = 0;;) {
        struct packet packet = {0};
        ssize_t size = recvfrom(udp, &packet, sizeof packet, 0, (struct sockaddr *)&address, &length);
        if (memcmp(packet.magic, "FBM\1", 4) != 0) continue;
        if (packet.kind == END) return 0;
        if (packet.kind != VALUES || packet.count != 1 || size != sizeof packet) continue;

        /* With no state to advance, it can answer every packet: the bridge drops the stale answers. */
        packet.kind = TRUTH;
        packet.echo = packet.sequence;
        packet.sequence = ++sent;
        packet.flags = packet.until = 0;
        packet.value = -packet.value / INERTIA;
        sendto(udp, &packet, sizeof packet, 0, (struct sockaddr *)&address, length);
    }
}
