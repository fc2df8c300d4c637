/* Checks of the boards and the library, for test_pci.py:  pci_checks NAME DIR */

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "flatbridge_linux.h"

#define MUST(condition)                                              \
    do {                                                             \
        if (!(condition)) {                                          \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            exit(1);                                                 \
        }                                                            \
    } while (0)

static fb_bus bus;
static uint8_t shared[8192];

static uint32_t peek(fb_board *board, uint32_t offset)
{
    uint32_t value;
    MUST(fb_read(board, offset, &value) == 0);
    return value;
}

static fb_board *board(uint16_t device)
{
    return fb_find(&bus, FB_VENDOR, device);
}

enum { TRANSMIT_STATUS = 1 << 10 | 2 };

static int poll_propulsion(fb_board *timer, void *polls)
{
    fb_message message = {.commands = {5 << 11 | TRANSMIT_STATUS}};
    MUST(fb_1553(board(FB_1553), &message) == 0 && message.statuses[0] >> 11 == 5);
    ++*(int *)polls;
    return fb_write(timer, FB_CAUSES, FB_OWN_CAUSE);
}

static void registers(void)
{
    fb_board *timer = board(FB_TIMER), *memory = board(FB_MEMORY);
    uint32_t value;
    MUST(timer->size == 4096 && memory->slot == 5 && memory->class_code == 0x058000);
    MUST(fb_config_read(&bus, 9, 0, &value) == FB_NO_BOARD && value == 0xFFFFFFFF);
    MUST(fb_config_read(&bus, 5, 0x3C, &value) == 0 && value == 0x0105);
    MUST(peek(timer, 4096) == 0xFFFFFFFF);

    fb_write(timer, FB_TIMER_CONTROL, 1);
    MUST(fb_wait(&bus, 1000000) == 0 && peek(timer, FB_TIMER_COUNT) == 64 && peek(timer, FB_TIMER_TIME_LOW) == 1000000);
    MUST(peek(timer, FB_TIMER_MISSED) == 63 && peek(timer, FB_TIMER_MISSED) == 0);
    fb_write(timer, FB_CAUSES, FB_IN_DONE);
    MUST(peek(timer, FB_CAUSES) == FB_OWN_CAUSE);
    fb_write(timer, FB_CAUSES, FB_OWN_CAUSE);
    MUST(fb_await(timer, FB_OWN_CAUSE, 1000) == FB_TIMEOUT);
    MUST(fb_await(timer, FB_OWN_CAUSE, 100000) == 0 && fb_now(&bus) == 1015625);

    for (int place = 0; place < 3001; place++)
        shared[place] = (uint8_t)(place * 7);
    fb_write(memory, FB_MEMORY_DATA, 1);
    MUST(peek(memory, FB_MEMORY_REFUSED) == 4);
    fb_write(memory, FB_MEMORY_UNLOCK, FB_MEMORY_KEY);
    fb_write(memory, FB_MEMORY_OFFSET, 3000);
    MUST(fb_dma_out(memory, shared, 3001) == 0 && peek(memory, FB_CAUSES) == FB_OUT_DONE);
    fb_write(memory, FB_MEMORY_OFFSET, 3000);
    MUST(fb_dma_in(memory, shared + 4096, 3001) == 0 && memcmp(shared, shared + 4096, 4096) == 0);
    MUST(fb_dma_in(memory, shared + 8190, 3) == FB_RANGE);
    fb_write(memory, FB_IN_ADDRESS, 8190);
    MUST(fb_write(memory, FB_IN_LENGTH, 100) == 0 && peek(memory, FB_IN_LENGTH) == 0);
    fb_write(memory, FB_OUT_ADDRESS, 9000);
    MUST(fb_write(memory, FB_OUT_LENGTH, 4) == 0 && peek(memory, FB_OUT_LENGTH) == 0 && bus.dma_aborts == 2);

    int polls = 0;
    fb_on_interrupt(timer, FB_OWN_CAUSE, poll_propulsion, &polls);
    while (polls < 5) {
        fb_message message = {.commands = {9 << 11 | TRANSMIT_STATUS}};
        MUST(fb_1553(board(FB_1553), &message) == 0 && message.statuses[0] >> 11 == 9 && fb_wait(&bus, 0) >= 0);
    }
}

/* The IMU answers `N` with its part number, in a datagram that begins with B1. */
static void serial_line(void)
{
    fb_board *serial = board(FB_SERIAL);
    fb_write(serial, FB_SERIAL_CONTROL, FB_SERIAL_RECEIVE);
    fb_wait(&bus, 2000000);
    MUST(peek(serial, FB_SERIAL_LEVELS) == 1024 && peek(serial, FB_SERIAL_LOST) > 0 && peek(serial, FB_SERIAL_LOST) == 0);
    fb_write(serial, FB_SERIAL_CONTROL, FB_SERIAL_RECEIVE | FB_SERIAL_FLUSH);
    MUST(peek(serial, FB_SERIAL_DATA) == 0);
    memcpy(shared, "N\r", 2);
    MUST(fb_dma_out(serial, shared, 2) == 0);
    fb_wait(&bus, 20000);
    int length = 0;
    for (uint32_t data; (data = peek(serial, FB_SERIAL_DATA)) & FB_SERIAL_VALID;)
        printf("%02x", shared[length++] = (uint8_t)data);
}

/* Each line of input is a message, as words in hexadecimal: bus, two commands, and data. */
static void messages(void)
{
    char line[400];
    fb_wait(&bus, 100000);
    for (puts("ready"); fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        char *at = line;
        fb_message message = {.on_bus_b = strtol(at, &at, 16)};
        for (int place = 0; place < 34; place++)
            *(place < 2 ? &message.commands[place] : &message.data[place - 2]) = (uint16_t)strtol(at, &at, 16);
        printf("%d", fb_1553(board(FB_1553), &message));
        for (int place = 0; place < 2 + message.received; place++)
            printf(" %04X", place < 2 ? message.statuses[place] : message.data[place - 2]);
        puts("");
    }
}

static int spi_socket;
static unsigned spoiled_requests;

static bool spoil(uint8_t *frame)
{
    bool does = rand() % 100 == 0;
    for (int flips = does ? 1 + rand() % 3 : 0; flips > 0; flips--)
        frame[rand() % FB_FRAME] ^= (uint8_t)(1 << flips);
    return does;
}

/* A virtual SPI port, on which one frame in a hundred is spoiled each way. */
static int noisy_exchange(void *context, const uint8_t sent[FB_FRAME], uint8_t received[FB_FRAME])
{
    uint8_t request[6 + FB_FRAME] = {0, 0, FB_FRAME}, reply[3 + FB_FRAME];
    (void)context;
    memcpy(request + 6, sent, FB_FRAME);
    spoiled_requests += spoil(request + 6);
    MUST(write(spi_socket, request, sizeof request) == sizeof request);
    MUST(recv(spi_socket, reply, sizeof reply, MSG_WAITALL) == sizeof reply);
    spoil(memcpy(received, reply + 3, FB_FRAME));
    return 0;
}

/* Each access moves the place on, so one that was lost or doubled would shift all that follow. */
static void noise(void)
{
    enum { WRITES = 10000 };
    fb_board *memory = board(FB_MEMORY);
    fb_write(memory, FB_MEMORY_UNLOCK, FB_MEMORY_KEY);
    for (uint32_t number = 1; number <= WRITES; number++)
        MUST(fb_write(memory, FB_MEMORY_DATA, number) == 0);
    MUST(peek(memory, FB_MEMORY_OFFSET) == 4 * WRITES);
    fb_write(memory, FB_MEMORY_OFFSET, 0);
    for (uint32_t number = 1; number <= WRITES; number++)
        MUST(peek(memory, FB_MEMORY_DATA) == number);
    printf("%u %u\n", spoiled_requests, (unsigned)bus.spoiled);
}

int main(int count, char **arguments)
{
    fb_desk desk;
    fb_transport transport = {.exchange = noisy_exchange};
    MUST(count == 3);
    const char *name = arguments[1];
    if (strcmp(name, "noise") == 0) {
        struct sockaddr_un address = {AF_UNIX, "ports/pci"};
        spi_socket = socket(AF_UNIX, SOCK_STREAM, 0);
        MUST(chdir(arguments[2]) == 0 && connect(spi_socket, (struct sockaddr *)&address, sizeof address) == 0);
    } else {
        MUST(fb_desk_open(&desk, arguments[2], "pci", &transport) == 0);
    }
    MUST(fb_open(&bus, transport, shared, sizeof shared) == 0 && fb_enumerate(&bus) == 4);
    (!strcmp(name, "noise") ? noise : !strcmp(name, "registers") ? registers : !strcmp(name, "serial") ? serial_line : messages)();
    if (transport.context)
        fb_desk_close(&desk);
    return 0;
}
