/* Flight software in small: one thread reads a thermometer ten times a second, and one listens to heartbeats. */
#include <fcntl.h>
#include <linux/can.h>
#include <linux/i2c-dev.h>
#include <net/if.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static _Atomic int heartbeats;

static void *listen_to_bus(void *socket)
{
    struct can_frame frame;

    while (read(*(int *)socket, &frame, sizeof frame) == sizeof frame)
        heartbeats += frame.can_id >> 7 == 0x700 >> 7;
    abort();
}

int main(int count, char **words)
{
    int cycles = count > 1 ? 10 * atoi(words[1]) : 0, i2c = open("/dev/i2c-1", O_RDWR);
    int can = socket(AF_CAN, SOCK_RAW, CAN_RAW);
    struct sockaddr_can address = {.can_family = AF_CAN, .can_ifindex = (int)if_nametoindex("can0")};
    struct timespec next;
    unsigned char bytes[2];
    double sum = 0;
    pthread_t listener;

    if (ioctl(i2c, I2C_SLAVE, 0x48) || bind(can, (struct sockaddr *)&address, sizeof address)) {
        perror("opening the devices");
        return 1;
    }
    pthread_create(&listener, NULL, listen_to_bus, &can);
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (int cycle = 0; cycle < cycles; cycle++) {
        next.tv_sec += (next.tv_nsec + 100000000) / 1000000000;
        next.tv_nsec = (next.tv_nsec + 100000000) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
        if (read(i2c, bytes, 2) != 2) {
            perror("reading the thermometer");
            return 1;
        }
        sum += (bytes[0] << 4 | bytes[1] >> 4) / 16.0;
    }
    printf("%.1f degC, %d heartbeats\n", sum / cycles, heartbeats);
    return 0;
}
