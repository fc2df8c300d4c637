/* A model in C, written from docs/model-protocol.md. A request's byte chooses how it misbehaves, if at all. */

#include <stdint.h>
#include <string.h>
#include <unistd.h>

static const char description[] =
    "program = { protocol = 1, writes = ['total'] }\n"
    "frame = { kind = 'fixed' }\n"
    "signals.total = { type = 'count' }\n"
    "messages.add = { request = ['how: u8'], reply = ['total: u8', 'calls: bytes[1]'], call = true }\n";

static uint8_t call[65536], answer[32768];
static size_t used;

static void act(uint8_t code, uint16_t index, const void *data, uint16_t length) {
    answer[used] = code;
    memcpy(answer + used + 1, &index, 2);
    memcpy(answer + used + 3, &length, 2);
    memcpy(answer + used + 5, data, length);
    used += 5 + length;
}

int main(void) {
    if (write(0, description, sizeof description - 1) < 0 || read(0, call, sizeof call) <= 0 || write(0, answer, 4) < 0)
        return 1;
    for (ssize_t length; (length = read(0, call, sizeof call)) > 0;) {
        double total, how;
        memcpy(&total, call + 14, 8);
        memcpy(&how, call + 22, 8);
        /* The frame's length is at 34, its one byte at 36, and then comes the state. */
        uint8_t calls = 1 + (length > 37 ? call[37] : 0);
        total += how;
        memcpy(answer, call, used = 4);
        act(2, how == 201 ? 99 : 0, &total, 8);
        act(how == 202 ? 0 : 4, 0, &calls, 1);
        act(1, 0, &calls, 1);
        answer[0] += how == 203;
        if (write(0, answer, how == 204 ? sizeof answer : how == 205 ? used - 1 : used) < 0)
            return 1;
    }
}
