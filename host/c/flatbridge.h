/* The flight computer's side of flatbridge's PCI boards and 1553 bus: C99, with no allocation and no system call.
 *
 * One thread uses a bus. Interrupt handlers and DMA run inside that thread's calls to this library.
 * docs/pci.md has the registers and the protocol. */

#ifndef FLATBRIDGE_H
#define FLATBRIDGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FB_FRAME 80
#define FB_SLOTS 16

/* A call that can fail returns one of these, or zero or more. */
enum {
    FB_LINK = -1,     /* the bridge does not answer */
    FB_NO_BOARD = -2, /* nothing answers in that slot */
    FB_TIMEOUT = -3,
    FB_RANGE = -4, /* an argument is out of range */
    FB_1553_NO_RESPONSE = -5,
    FB_1553_INVALID = -6 /* parity, the word count or the terminal's address was wrong */
};

const char *fb_explain(int error);

/* What a platform supplies. */
typedef struct {
    /* Sends one frame and receives one, which may be spoiled or old. Returns 0, or FB_LINK to give up. */
    int (*exchange)(void *context, const uint8_t sent[FB_FRAME], uint8_t received[FB_FRAME]);
    /* In microseconds, from any start. */
    uint64_t (*now)(void *context);
    /* Sleeps until `deadline`, or if it is `wakeful` until the interrupt line is active. It may return early. */
    int (*wait)(void *context, uint64_t deadline, bool wakeful);
    void *context;
} fb_transport;

typedef struct fb_bus fb_bus;
typedef struct fb_board fb_board;

/* An interrupt handler. It must clear its causes, or it is called again. Returns 0 or an error. */
typedef int fb_handler(fb_board *board, void *context);

struct fb_board {
    fb_bus *bus;
    uint8_t slot;
    uint16_t vendor, device;
    uint32_t class_code, base, size;
    fb_handler *handler;
    void *context;
};

struct fb_bus {
    fb_board boards[FB_SLOTS];
    int count;
    /* How many frames came back spoiled. */
    uint32_t spoiled;
    /* How many transfers were stopped because they went outside `memory`. */
    uint32_t dma_aborts;

    /* The rest is the library's own. */
    fb_transport transport;
    uint8_t *memory;
    uint32_t memory_size;
    uint16_t interrupts, dma_requests;
    uint8_t sequence;
    bool holds_handlers;
};

/* `memory` is all that boards can reach by DMA, at bus addresses from 0. */
int fb_open(fb_bus *bus, fb_transport transport, void *memory, uint32_t memory_size);

/* Finds the boards, sizes and places their windows, and enables them. Returns how many there are. */
int fb_enumerate(fb_bus *bus);

/* The first board with these ids, or NULL. */
fb_board *fb_find(fb_bus *bus, uint16_t vendor, uint16_t device);

int fb_config_read(fb_bus *bus, uint8_t slot, uint32_t offset, uint32_t *value);
int fb_config_write(fb_bus *bus, uint8_t slot, uint32_t offset, uint32_t value);
int fb_read(fb_board *board, uint32_t offset, uint32_t *value);
int fb_write(fb_board *board, uint32_t offset, uint32_t value);

/* Sets the handler, and lets these causes interrupt. */
int fb_on_interrupt(fb_board *board, uint32_t causes, fb_handler *handler, void *context);

uint64_t fb_now(const fb_bus *bus);

/* Moves DMA and calls handlers until one has run, or for that long. Returns how many ran.
 * This is the only place where time passes in lockstep. */
int fb_wait(fb_bus *bus, uint32_t microseconds);

/* Waits for one of these causes, and clears them. Other boards' handlers run meanwhile. */
int fb_await(fb_board *board, uint32_t causes, uint32_t microseconds);

/* Each starts a transfer, whose end is the cause FB_IN_DONE or FB_OUT_DONE. `data` is within the bus's memory. */
int fb_dma_in(fb_board *board, void *data, uint32_t length);
int fb_dma_out(fb_board *board, const void *data, uint32_t length);

/* The boards' ids and registers. */
enum { FB_VENDOR = 0xFB1D, FB_TIMER = 1, FB_SERIAL = 2, FB_1553 = 3, FB_MEMORY = 4 };
enum { FB_CAUSES = 0x00, FB_ENABLES = 0x04, FB_IN_ADDRESS = 0x08, FB_IN_LENGTH = 0x0C };
enum { FB_OUT_ADDRESS = 0x10, FB_OUT_LENGTH = 0x14 };
enum { FB_IN_DONE = 1, FB_OUT_DONE = 2, FB_OWN_CAUSE = 4 };
enum { FB_TIMER_CONTROL = 0x20, FB_TIMER_RATE = 0x24, FB_TIMER_COUNT = 0x28, FB_TIMER_MISSED = 0x2C };
enum { FB_TIMER_TIME_LOW = 0x30, FB_TIMER_TIME_HIGH = 0x34 };
enum { FB_SERIAL_DATA = 0x20, FB_SERIAL_LEVELS = 0x24, FB_SERIAL_LOST = 0x28, FB_SERIAL_CONTROL = 0x2C };
enum { FB_SERIAL_RECEIVE = 1, FB_SERIAL_FLUSH = 2, FB_SERIAL_VALID = 0x100 };
enum { FB_1553_COMMANDS = 0x20, FB_1553_DATA = 0x24, FB_1553_START = 0x28, FB_1553_RESULT = 0x2C };
enum { FB_1553_STATUSES = 0x30 };
enum { FB_MEMORY_OFFSET = 0x20, FB_MEMORY_DATA = 0x24, FB_MEMORY_UNLOCK = 0x28, FB_MEMORY_SIZE = 0x2C };
enum { FB_MEMORY_REFUSED = 0x30, FB_MEMORY_KEY = 0x4E564D57 };

/* Bits of a 1553 status word. */
enum { FB_MESSAGE_ERROR = 0x400, FB_SERVICE_REQUEST = 0x100, FB_BROADCAST_RECEIVED = 0x10, FB_BUSY = 0x08 };
enum { FB_SUBSYSTEM_FLAG = 0x04, FB_TERMINAL_FLAG = 0x01 };

/* `count` is from 1 to 32, or a mode code at subaddress 0. */
#define FB_COMMAND(terminal, transmits, subaddress, count) \
    ((uint16_t)((terminal) << 11 | (transmits) << 10 | (subaddress) << 5 | ((count) & 31)))

typedef struct {
    /* A second command, to transmit, makes it a transfer between terminals. */
    uint16_t commands[2];
    bool on_bus_b;
    /* The words to send, or afterwards those received. */
    uint16_t data[32];
    uint8_t received;
    /* The status word that answered each command. */
    uint16_t statuses[2];
} fb_message;

/* Carries out one message on a bus controller. A busy or refusing terminal is no error: look at its status.
 * Handlers wait until it is over, and so may call it themselves. */
int fb_1553(fb_board *controller, fb_message *message);

#ifdef __cplusplus
}
#endif

#endif
