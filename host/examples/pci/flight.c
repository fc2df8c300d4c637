/* Flight software for config/pci.toml. On each 64 Hz interrupt it reads the IMU by DMA and asks the propulsion
 * terminal for its state. Twice it fires a thruster, and it changes bus when one does not answer.
 *
 *   cc -I host/c host/c/flatbridge*.c host/examples/pci/flight.c -o flight
 *   flight FRAMES desk DIR
 *   flight FRAMES controller|target SPIDEV GPIOCHIP READY_LINE INTERRUPT_LINE
 *
 * Only `main` knows which of those it is. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "flatbridge_linux.h"

enum { PROPULSION = 5, CONTROL = 1, FIRE = 2, ARMING_KEY = 0xA55A, PULSE_MS = 20 };
enum { DATAGRAM = 28, DATAGRAM_ID = 0x91, TIMEOUT_US = 10000000 };

static fb_bus bus;
static fb_board *timer, *serial, *controller, *memory;
static bool is_frame_due, is_on_bus_b;
/* All that the boards can reach. Any stretch of this length holds a whole datagram. */
static struct {
    uint8_t imu[2 * DATAGRAM - 1];
    char log[32];
} shared;

static int check(int outcome, const char *what)
{
    if (outcome >= 0)
        return outcome;
    fprintf(stderr, "%s: %s\n", what, fb_explain(outcome));
    exit(1);
}

static fb_board *find(uint16_t device)
{
    fb_board *board = fb_find(&bus, FB_VENDOR, device);
    check(board ? 0 : FB_NO_BOARD, "finding the boards");
    return board;
}

static int on_tick(fb_board *board, void *is_due)
{
    *(bool *)is_due = true;
    return fb_write(board, FB_CAUSES, FB_OWN_CAUSE);
}

static bool is_valid_datagram(const uint8_t *bytes)
{
    uint32_t crc = 0xFFFFFFFF;
    for (int place = 0; place < DATAGRAM; place++) {
        crc ^= (uint32_t)bytes[place] << 24;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc >> 31 ? 0x04C11DB7 : 0);
    }
    return bytes[0] == DATAGRAM_ID && bytes[10] == 0 && crc == 0;
}

/* About the z axis, in deg/s. It is false while the IMU warms up. */
static bool read_rate(double *rate)
{
    check(fb_dma_in(serial, shared.imu, sizeof shared.imu), "starting DMA");
    check(fb_await(serial, FB_IN_DONE, TIMEOUT_US), "reading the IMU");
    check(fb_write(serial, FB_SERIAL_CONTROL, FB_SERIAL_RECEIVE | FB_SERIAL_FLUSH), "flushing the line");
    for (const uint8_t *at = shared.imu; at < shared.imu + DATAGRAM; at++) {
        if (is_valid_datagram(at)) {
            *rate = ((int8_t)at[7] * 65536 + at[8] * 256 + at[9]) / 16384.0;
            return true;
        }
    }
    return false;
}

static fb_message tell_propulsion(bool transmits, int subaddress, int count, uint16_t word)
{
    fb_message message = {.commands = {FB_COMMAND(PROPULSION, transmits, subaddress, count)}, .data = {word}};
    message.on_bus_b = is_on_bus_b;
    int outcome = fb_1553(controller, &message);
    if (outcome == FB_1553_NO_RESPONSE) {
        message.on_bus_b = is_on_bus_b = !is_on_bus_b;
        printf("no response; moving to bus %c\n", is_on_bus_b ? 'B' : 'A');
        outcome = fb_1553(controller, &message);
    }
    check(outcome, "the propulsion terminal");
    return message;
}

static void fly(fb_transport transport, int frames)
{
    check(fb_open(&bus, transport, &shared, sizeof shared), "opening the bus");
    check(fb_enumerate(&bus), "enumerating");
    for (const fb_board *board = bus.boards; board < bus.boards + bus.count; board++)
        printf("slot %d: %04X:%04X, %lu bytes at %08lX\n", board->slot, board->vendor, board->device,
               (unsigned long)board->size, (unsigned long)board->base);
    timer = find(FB_TIMER), serial = find(FB_SERIAL), controller = find(FB_1553), memory = find(FB_MEMORY);

    double rate;
    check(fb_write(serial, FB_SERIAL_CONTROL, FB_SERIAL_RECEIVE), "starting the line");
    while (!read_rate(&rate))
        continue;
    tell_propulsion(false, CONTROL, 1, ARMING_KEY);
    check(fb_on_interrupt(timer, FB_OWN_CAUSE, on_tick, &is_frame_due), "hooking the timer");
    check(fb_write(timer, FB_TIMER_CONTROL, 1), "starting the timer");

    fb_message state = {0};
    for (int frame = 0; frame < frames; frame++) {
        while (!is_frame_due)
            check(check(fb_wait(&bus, TIMEOUT_US), "waiting") > 0 ? 0 : FB_TIMEOUT, "waiting for the timer");
        is_frame_due = false;
        read_rate(&rate);
        state = tell_propulsion(true, CONTROL, 4, 0);
        if (frame == frames / 4 || frame == frames / 2) {
            tell_propulsion(false, FIRE, 1, PULSE_MS);
            printf("frame %d: fired on bus %c at %.3f deg/s\n", frame, is_on_bus_b ? 'B' : 'A', rate);
        }
    }
    tell_propulsion(false, CONTROL, 1, 0);

    uint32_t missed;
    check(fb_read(timer, FB_TIMER_MISSED, &missed), "reading the timer");
    check(fb_write(timer, FB_TIMER_CONTROL, 0), "stopping the timer");
    snprintf(shared.log, sizeof shared.log, "%d pulses, %.3f deg/s", state.data[3], rate);
    check(fb_write(memory, FB_MEMORY_UNLOCK, FB_MEMORY_KEY), "unlocking the memory");
    check(fb_write(memory, FB_MEMORY_OFFSET, 0), "placing the log");
    check(fb_dma_out(memory, shared.log, sizeof shared.log), "storing the log");
    check(fb_await(memory, FB_OUT_DONE, TIMEOUT_US), "storing the log");
    printf("done: %s, %lu interrupts missed\n", shared.log, (unsigned long)missed);
}

int main(int count, char **arguments)
{
    fb_transport transport;
    fb_desk desk;
    fb_spi spi;
    int opened;
    if (count == 4 && strcmp(arguments[2], "desk") == 0) {
        opened = fb_desk_open(&desk, arguments[3], "pci", &transport);
    } else if (count == 7) {
        fb_spi_wiring wiring = {.device = arguments[3], .hertz = 1000000, .chip = arguments[4]};
        wiring.is_target = strcmp(arguments[2], "target") == 0;
        wiring.ready_line = (uint32_t)atoi(arguments[5]);
        wiring.interrupt_line = (uint32_t)atoi(arguments[6]);
        opened = fb_spi_open(&spi, &wiring, &transport);
    } else {
        fputs("usage: flight FRAMES desk DIR\n"
              "       flight FRAMES controller|target SPIDEV GPIOCHIP READY_LINE INTERRUPT_LINE\n", stderr);
        return 2;
    }
    if (opened < 0) {
        perror(arguments[3]);
        return 1;
    }
    fly(transport, atoi(arguments[1]));
    count == 4 ? fb_desk_close(&desk) : fb_spi_close(&spi);
    return 0;
}
