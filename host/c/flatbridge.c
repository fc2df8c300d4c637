#include "flatbridge.h"

#include <string.h>

#define TRY(call)           \
    do {                    \
        int error = (call); \
        if (error < 0)      \
            return error;   \
    } while (0)

enum { REQUEST = 0xA1, REPLY = 0xB1, HEADER = 12, MAX_BURST_LEN = 64, CRC_OFFSET = FB_FRAME - 4 };
enum { POLL, CONFIG_READ, CONFIG_WRITE, READ, WRITE, DMA_FETCH, DMA_GIVE };
enum { DONE, NO_CARD, MALFORMED, FOR_HOST, FROM_HOST };
enum { IDS = 0x00, COMMAND = 0x04, CLASS = 0x08, BAR = 0x10, INTERRUPT_LINE = 0x3C, MEMORY_AND_DMA = 0x06 };
enum { MAX_TRIES = 200, FIRST_WINDOW = 0x40000000 };

const char *fb_explain(int error)
{
    static const char *const texts[] = {
        "the bridge does not answer", "no board answers",       "it took too long",
        "out of range",               "no response on the bus", "an invalid response on the bus",
    };
    return error >= 0 ? "no error" : error >= FB_1553_INVALID ? texts[-error - 1] : "an unknown error";
}

static uint32_t get_le32(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static void put_le32(uint8_t *bytes, uint32_t value)
{
    for (int place = 0; place < 4; place++)
        bytes[place] = (uint8_t)(value >> 8 * place);
}

static uint32_t frame_crc(const uint8_t *frame)
{
    uint32_t crc = 0xFFFFFFFF;
    for (int place = 0; place < CRC_OFFSET; place++) {
        crc ^= frame[place];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
}

/* Repeats one request until its reply comes, and returns that reply's status. The bridge carries it out once. */
static int transact(fb_bus *bus, uint8_t operation, uint8_t slot, uint32_t address, const uint8_t *data, uint8_t length,
                    uint8_t reply[FB_FRAME])
{
    uint8_t request[FB_FRAME] = {REQUEST, ++bus->sequence, operation, slot, length};
    put_le32(request + 8, address);
    if (length > 0)
        memcpy(request + HEADER, data, length);
    put_le32(request + CRC_OFFSET, frame_crc(request));

    for (int tries = 0; tries < MAX_TRIES; tries++) {
        TRY(bus->transport.exchange(bus->transport.context, request, reply));
        if (reply[0] != REPLY || get_le32(reply + CRC_OFFSET) != frame_crc(reply)) {
            bus->spoiled++;
        } else if (reply[1] == bus->sequence) {
            bus->interrupts = (uint16_t)get_le32(reply + 4);
            bus->dma_requests = (uint16_t)(get_le32(reply + 4) >> 16);
            return reply[2] == NO_CARD ? FB_NO_BOARD : reply[2] == MALFORMED ? FB_RANGE : reply[2];
        }
    }
    return FB_LINK;
}

/* Stops a DMA channel, as a master abort would. The caller's own access was valid, so this reports no error. */
static int abort_dma(fb_bus *bus, uint8_t slot, uint32_t length_register)
{
    uint8_t zero[4] = {0}, reply[FB_FRAME];
    bus->dma_aborts++;
    TRY(transact(bus, CONFIG_READ, slot, BAR, NULL, 0, reply));
    return transact(bus, WRITE, slot, (get_le32(reply + HEADER) & ~0xFu) + length_register, zero, sizeof zero, reply);
}

static int move_burst(fb_bus *bus, uint8_t slot)
{
    uint8_t reply[FB_FRAME];
    int status = transact(bus, DMA_FETCH, slot, 0, NULL, 0, reply);
    if (status != FOR_HOST && status != FROM_HOST)
        return status < 0 ? status : FB_NO_BOARD;
    uint32_t address = get_le32(reply + 8);
    uint8_t length = reply[3];
    if (length > MAX_BURST_LEN || address > bus->memory_size || length > bus->memory_size - address)
        return abort_dma(bus, slot, status == FOR_HOST ? FB_IN_LENGTH : FB_OUT_LENGTH);
    if (status == FROM_HOST)
        return transact(bus, DMA_GIVE, slot, 0, bus->memory + address, length, reply);
    memcpy(bus->memory + address, reply + HEADER, length);
    return 0;
}

/* Serves every DMA request, so that to a driver the cards seem to move data themselves. It skips a dead card. */
static int move_dma(fb_bus *bus)
{
    for (uint8_t slot = 0; slot < FB_SLOTS; slot++) {
        int outcome = 0;
        while (outcome >= 0 && bus->dma_requests >> slot & 1)
            outcome = move_burst(bus, slot);
        if (outcome < 0 && outcome != FB_NO_BOARD)
            return outcome;
    }
    return 0;
}

/* One register access, and then any DMA that is waiting. A read that fails gives all ones, as on the real bus. */
static int access_register(fb_bus *bus, uint8_t operation, uint8_t slot, uint32_t address, uint32_t written,
                           uint32_t *read)
{
    uint8_t data[4], reply[FB_FRAME];
    put_le32(data, written);
    int status = transact(bus, operation, slot, address, data, sizeof data, reply);
    if (read)
        *read = status < 0 ? 0xFFFFFFFF : get_le32(reply + HEADER);
    return status < 0 ? status : move_dma(bus);
}

int fb_open(fb_bus *bus, fb_transport transport, void *memory, uint32_t memory_size)
{
    *bus = (fb_bus){.transport = transport, .memory = memory, .memory_size = memory_size};
    /* Polls twice, since the first reply may be left over from an earlier program, whose DMA must not be served. */
    uint8_t reply[FB_FRAME];
    TRY(transact(bus, POLL, 0, 0, NULL, 0, reply));
    return transact(bus, POLL, 0, 0, NULL, 0, reply);
}

int fb_config_read(fb_bus *bus, uint8_t slot, uint32_t offset, uint32_t *value)
{
    return access_register(bus, CONFIG_READ, slot, offset, 0, value);
}

int fb_config_write(fb_bus *bus, uint8_t slot, uint32_t offset, uint32_t value)
{
    return access_register(bus, CONFIG_WRITE, slot, offset, value, NULL);
}

int fb_read(fb_board *board, uint32_t offset, uint32_t *value)
{
    return access_register(board->bus, READ, board->slot, board->base + offset, 0, value);
}

int fb_write(fb_board *board, uint32_t offset, uint32_t value)
{
    return access_register(board->bus, WRITE, board->slot, board->base + offset, value, NULL);
}

static int configure_card(fb_board *board, uint32_t *next_free)
{
    fb_bus *bus = board->bus;
    uint32_t ids, class_and_revision, mask;
    TRY(fb_config_read(bus, board->slot, IDS, &ids));
    TRY(fb_config_read(bus, board->slot, CLASS, &class_and_revision));
    TRY(fb_config_write(bus, board->slot, BAR, 0xFFFFFFFF));
    TRY(fb_config_read(bus, board->slot, BAR, &mask));
    board->vendor = (uint16_t)ids;
    board->device = (uint16_t)(ids >> 16);
    board->class_code = class_and_revision >> 8;
    board->size = ~(mask & ~0xFu) + 1;
    board->base = (*next_free + board->size - 1) & ~(board->size - 1);
    *next_free = board->base + board->size;
    TRY(fb_config_write(bus, board->slot, BAR, board->base));
    TRY(fb_config_write(bus, board->slot, INTERRUPT_LINE, board->slot));
    /* An earlier program may have left interrupts or DMA on, so clear them before enabling bus mastering. */
    TRY(fb_config_write(bus, board->slot, COMMAND, 0x02));
    TRY(fb_write(board, FB_ENABLES, 0));
    TRY(fb_write(board, FB_IN_LENGTH, 0));
    TRY(fb_write(board, FB_OUT_LENGTH, 0));
    TRY(fb_write(board, FB_CAUSES, 0xFFFFFFFF));
    return fb_config_write(bus, board->slot, COMMAND, MEMORY_AND_DMA);
}

int fb_enumerate(fb_bus *bus)
{
    uint8_t off[4] = {0}, reply[FB_FRAME];
    uint32_t present = 0, next_free = FIRST_WINDOW;
    for (uint8_t slot = 0; slot < FB_SLOTS; slot++) {
        int status = transact(bus, CONFIG_WRITE, slot, COMMAND, off, sizeof off, reply);
        if (status < 0 && status != FB_NO_BOARD)
            return status;
        present |= (uint32_t)(status >= 0) << slot;
    }
    bus->count = 0;
    for (uint8_t slot = 0; slot < FB_SLOTS; slot++) {
        if (present >> slot & 1) {
            bus->boards[bus->count] = (fb_board){.bus = bus, .slot = slot};
            TRY(configure_card(&bus->boards[bus->count++], &next_free));
        }
    }
    return bus->count;
}

fb_board *fb_find(fb_bus *bus, uint16_t vendor, uint16_t device)
{
    for (fb_board *board = bus->boards; board < bus->boards + bus->count; board++)
        if (board->vendor == vendor && board->device == device)
            return board;
    return NULL;
}

int fb_on_interrupt(fb_board *board, uint32_t causes, fb_handler *handler, void *context)
{
    board->handler = handler;
    board->context = context;
    return fb_write(board, FB_ENABLES, causes);
}

uint64_t fb_now(const fb_bus *bus)
{
    return bus->transport.now(bus->transport.context);
}

/* Handlers do not nest. `awaited` is a board whose interrupt counts as handled. */
static int call_handlers(fb_bus *bus, const fb_board *awaited)
{
    int called = 0;
    for (fb_board *board = bus->boards; board < bus->boards + bus->count; board++) {
        if (!(bus->interrupts >> board->slot & 1))
            continue;
        if (board != awaited && board->handler && !bus->holds_handlers) {
            bus->holds_handlers = true;
            int outcome = board->handler(board, board->context);
            bus->holds_handlers = false;
            TRY(outcome);
            called++;
        }
        called += board == awaited;
    }
    return called;
}

static int wait_until(fb_bus *bus, uint64_t deadline, const fb_board *awaited)
{
    for (;;) {
        TRY(access_register(bus, POLL, 0, 0, 0, NULL));
        int called = call_handlers(bus, awaited);
        uint64_t now = fb_now(bus);
        if (called != 0 || now >= deadline)
            return called;
        /* An unserved request keeps the interrupt line active and hides new ones, so poll in that case. */
        bool is_held = bus->interrupts != 0 || bus->dma_requests != 0;
        TRY(bus->transport.wait(bus->transport.context, is_held && deadline - now > 500 ? now + 500 : deadline, !is_held));
    }
}

int fb_wait(fb_bus *bus, uint32_t microseconds)
{
    return wait_until(bus, fb_now(bus) + microseconds, NULL);
}

int fb_await(fb_board *board, uint32_t causes, uint32_t microseconds)
{
    uint64_t deadline = fb_now(board->bus) + microseconds;
    uint32_t enables, present;
    bool is_overdue;
    TRY(fb_read(board, FB_ENABLES, &enables));
    TRY(fb_write(board, FB_ENABLES, causes));
    do {
        is_overdue = fb_now(board->bus) >= deadline;
        TRY(wait_until(board->bus, deadline, board));
        TRY(fb_read(board, FB_CAUSES, &present));
    } while (!(present & causes) && !is_overdue);
    TRY(fb_write(board, FB_CAUSES, present & causes));
    TRY(fb_write(board, FB_ENABLES, enables));
    return present & causes ? 0 : FB_TIMEOUT;
}

static int start_dma(fb_board *board, uint32_t channel, const void *data, uint32_t length)
{
    uintptr_t address = (uintptr_t)data - (uintptr_t)board->bus->memory;
    if (address > board->bus->memory_size || length > board->bus->memory_size - address)
        return FB_RANGE;
    TRY(fb_write(board, channel, (uint32_t)address));
    return fb_write(board, channel + 4, length);
}

int fb_dma_in(fb_board *board, void *data, uint32_t length)
{
    return start_dma(board, FB_IN_ADDRESS, data, length);
}

int fb_dma_out(fb_board *board, const void *data, uint32_t length)
{
    return start_dma(board, FB_OUT_ADDRESS, data, length);
}

static int send_message(fb_board *controller, fb_message *message)
{
    enum { GO = 1, BUS_B = 2, BETWEEN_TERMINALS = 4, NO_RESPONSE = 2, INVALID = 4 | 8 | 16, TIMEOUT_US = 10000000 };
    uint32_t command = message->commands[0], result, word;
    uint32_t subaddress = command >> 5 & 31, count = command & 31;
    count = subaddress == 0 || subaddress == 31 ? count >= 16 : count == 0 ? 32 : count;
    if (command >> 10 & 1 || message->commands[1])
        count = 0;

    TRY(fb_write(controller, FB_1553_COMMANDS, (uint32_t)message->commands[1] << 16 | command));
    for (uint32_t place = 0; place < count; place++)
        TRY(fb_write(controller, FB_1553_DATA, message->data[place]));
    uint32_t how = GO | (message->on_bus_b ? BUS_B : 0) | (message->commands[1] ? BETWEEN_TERMINALS : 0);
    TRY(fb_write(controller, FB_1553_START, how));
    TRY(fb_await(controller, FB_OWN_CAUSE, TIMEOUT_US));

    TRY(fb_read(controller, FB_1553_STATUSES, &word));
    message->statuses[0] = (uint16_t)word;
    message->statuses[1] = (uint16_t)(word >> 16);
    TRY(fb_read(controller, FB_1553_RESULT, &result));
    for (message->received = 0; message->received < 32 && message->received < result >> 8; message->received++) {
        TRY(fb_read(controller, FB_1553_DATA, &word));
        message->data[message->received] = (uint16_t)word;
    }
    return result & NO_RESPONSE ? FB_1553_NO_RESPONSE : result & INVALID ? FB_1553_INVALID : 0;
}

/* Handlers are held off meanwhile: one that sent a message of its own would get this message's result. */
int fb_1553(fb_board *controller, fb_message *message)
{
    bool were_held = controller->bus->holds_handlers;
    controller->bus->holds_handlers = true;
    int outcome = send_message(controller, message);
    controller->bus->holds_handlers = were_held;
    return outcome;
}
