#define _GNU_SOURCE
#include "flatbridge_linux.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/gpio.h>
#include <linux/spi/spidev.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, REPLY_OFFSET = 128 };
/* Timeouts and delays, in microseconds. */
enum { READY_TIMEOUT = 200000, DESK_TIMEOUT = 60000000, REALIGN_DELAY = 2000 };

static uint64_t monotonic(void *unused)
{
    struct timespec now;
    (void)unused;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* Waits until the descriptor is readable or the deadline passes. With a descriptor of -1 it only sleeps. */
static bool is_readable_by(int descriptor, uint64_t deadline)
{
    struct pollfd wanted = {.fd = descriptor, .events = POLLIN};
    int outcome;
    do {
        uint64_t now = monotonic(NULL), left = deadline > now ? deadline - now : 0;
        struct timespec span = {(time_t)(left / 1000000), (long)(left % 1000000 * 1000)};
        outcome = ppoll(&wanted, 1, &span, NULL);
    } while (outcome < 0 && errno == EINTR);
    return outcome > 0;
}

/* Closes the descriptor if it is open, and keeps errno. */
static void close_fd(int *descriptor)
{
    int cause = errno;
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
    errno = cause;
}

/* Connects through the folder's descriptor, since a socket's path must be short. */
static int connect_in(const char *folder, const char *within, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int place = open(folder, O_PATH | O_CLOEXEC);
    int client = place < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s%s", place, within, name);
    if (client >= 0 && connect(client, (struct sockaddr *)&address, sizeof address) < 0)
        close_fd(&client);
    close_fd(&place);
    return client;
}

/* Reads one line, and nothing past its end, and scans a number from it. */
static int read_line(int socket, const char *format, uint64_t *number)
{
    char line[40];
    for (size_t length = 0; length < sizeof line - 1;) {
        ssize_t count = recv(socket, line + length, sizeof line - 1 - length, MSG_PEEK);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            break;
        char *end = memchr(line + length, '\n', (size_t)count);
        length += (size_t)recv(socket, line + length, end ? (size_t)(end + 1 - line) - length : (size_t)count, 0);
        line[length] = '\0';
        if (end && sscanf(line, format, number) == 1)
            return 0;
        if (end)
            break;
    }
    errno = ECONNRESET;
    return -1;
}

int fb_lockstep_join(fb_lockstep *lockstep, const char *folder)
{
    lockstep->socket = connect_in(folder, "", "lockstep.sock");
    if (lockstep->socket >= 0 && read_line(lockstep->socket, "hello 1 %" SCNu64, &lockstep->slice) == 0 &&
        read_line(lockstep->socket, "go %" SCNu64, &lockstep->now) == 0)
        return 0;
    close_fd(&lockstep->socket);
    return -1;
}

int fb_lockstep_sleep(fb_lockstep *lockstep, uint64_t until, bool wakeful)
{
    char line[32];
    int length = snprintf(line, sizeof line, "%s %" PRIu64 "\n", wakeful ? "idle" : "done", until);
    if (send(lockstep->socket, line, (size_t)length, MSG_NOSIGNAL) != length)
        return -1;
    return read_line(lockstep->socket, "go %" SCNu64, &lockstep->now);
}

void fb_lockstep_leave(fb_lockstep *lockstep)
{
    if (lockstep->socket >= 0)
        send(lockstep->socket, "leave\n", 6, MSG_NOSIGNAL);
    close_fd(&lockstep->socket);
}

/* Returns the bridge's next letter, 0 if none comes in time, or FB_LINK. */
static int next_notice(fb_desk *desk, uint64_t deadline)
{
    char letter;
    if (!is_readable_by(desk->socket, deadline))
        return 0;
    return recv(desk->socket, &letter, 1, 0) == 1 ? letter : FB_LINK;
}

static int desk_exchange(void *context, const uint8_t sent[FB_FRAME], uint8_t received[FB_FRAME])
{
    fb_desk *desk = context;
    int letter = 'I';
    memcpy(desk->memory, sent, FB_FRAME);
    if (send(desk->socket, "!", 1, MSG_NOSIGNAL) != 1)
        return FB_LINK;
    /* The reply tells of any interrupt that came before it. */
    while (letter == 'I')
        letter = next_notice(desk, monotonic(NULL) + DESK_TIMEOUT);
    memcpy(received, desk->memory + REPLY_OFFSET, FB_FRAME);
    return letter == 'R' ? 0 : FB_LINK;
}

static uint64_t desk_now(void *context)
{
    fb_desk *desk = context;
    return desk->lockstep.socket >= 0 ? desk->lockstep.now / 1000 : monotonic(NULL);
}

static int desk_wait(void *context, uint64_t deadline, bool wakeful)
{
    fb_desk *desk = context;
    if (desk->lockstep.socket >= 0)
        return fb_lockstep_sleep(&desk->lockstep, deadline * 1000, wakeful) < 0 ? FB_LINK : 0;
    return next_notice(desk, deadline) < 0 ? FB_LINK : 0;
}

static uint8_t *receive_memory(int socket)
{
    char letter;
    union {
        char bytes[CMSG_SPACE(sizeof(int))];
        struct cmsghdr header;
    } rights;
    struct iovec data = {&letter, 1};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    int file;
    if (!is_readable_by(socket, monotonic(NULL) + DESK_TIMEOUT) || recvmsg(socket, &message, MSG_CMSG_CLOEXEC) != 1 ||
        !CMSG_FIRSTHDR(&message)) {
        errno = EPROTO;
        return NULL;
    }
    memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof file);
    void *memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close_fd(&file);
    return memory == MAP_FAILED ? NULL : memory;
}

int fb_desk_open(fb_desk *desk, const char *folder, const char *port, fb_transport *transport)
{
    *desk = (fb_desk){.lockstep.socket = -1, .socket = connect_in(folder, "ports/", port)};
    *transport = (fb_transport){desk_exchange, desk_now, desk_wait, desk};
    if (desk->socket >= 0 && (desk->memory = receive_memory(desk->socket)) &&
        (fb_lockstep_join(&desk->lockstep, folder) == 0 || errno == ENOENT))
        return 0;
    fb_desk_close(desk);
    return -1;
}

void fb_desk_close(fb_desk *desk)
{
    fb_lockstep_leave(&desk->lockstep);
    if (desk->memory)
        munmap(desk->memory, PAGE);
    desk->memory = NULL;
    close_fd(&desk->socket);
}

static int request_line(const char *chip, uint32_t line, uint64_t flags)
{
    struct gpio_v2_line_request request = {.offsets = {line}, .consumer = "flight", .num_lines = 1};
    int descriptor = open(chip, O_RDWR | O_CLOEXEC);
    request.config.flags = flags;
    if (descriptor < 0 || ioctl(descriptor, GPIO_V2_GET_LINE_IOCTL, &request) < 0)
        request.fd = -1;
    close_fd(&descriptor);
    return request.fd;
}

static bool is_high(int line)
{
    struct gpio_v2_line_values values = {.mask = 1};
    return ioctl(line, GPIO_V2_LINE_GET_VALUES_IOCTL, &values) == 0 && values.bits;
}

static int drive(int line, bool level)
{
    struct gpio_v2_line_values values = {.bits = level, .mask = 1};
    return ioctl(line, GPIO_V2_LINE_SET_VALUES_IOCTL, &values);
}

static bool has_edge_by(int line, uint64_t deadline)
{
    struct gpio_v2_line_event events[16];
    return is_readable_by(line, deadline) && read(line, events, sizeof events) > 0;
}

static int transfer(fb_spi *spi, const uint8_t *sent, uint8_t *received)
{
    struct spi_ioc_transfer frame = {.tx_buf = (uintptr_t)sent, .rx_buf = (uintptr_t)received, .len = FB_FRAME};
    memset(received, 0, FB_FRAME);
    return ioctl(spi->device, SPI_IOC_MESSAGE(1), &frame) < 0 && errno != EINTR ? FB_LINK : 0;
}

/* After a transfer the ready line stays up until the bridge has noticed, so only a fresh edge counts. */
static int controller_exchange(void *context, const uint8_t sent[FB_FRAME], uint8_t received[FB_FRAME])
{
    fb_spi *spi = context;
    uint64_t deadline = monotonic(NULL) + READY_TIMEOUT;
    bool has_risen = !spi->has_clocked;
    while (!(has_risen && is_high(spi->ready)) && has_edge_by(spi->ready, deadline))
        has_risen = true;
    while (has_edge_by(spi->ready, 0))
        continue;
    spi->has_clocked = true;
    return transfer(spi, sent, received);
}

/* Linux does not say when a target's transfer is armed, so the bridge waits out a guard time before it clocks. */
static int target_exchange(void *context, const uint8_t sent[FB_FRAME], uint8_t received[FB_FRAME])
{
    fb_spi *spi = context;
    if (drive(spi->ready, true) < 0)
        return FB_LINK;
    int outcome = transfer(spi, sent, received);
    drive(spi->ready, false);
    /* The transfer may have begun in the middle of a frame, so let the rest of that frame pass. */
    if (received[0] != 0xB1)
        is_readable_by(-1, monotonic(NULL) + REALIGN_DELAY);
    return outcome;
}

static int spi_wait(void *context, uint64_t deadline, bool wakeful)
{
    fb_spi *spi = context;
    if (!wakeful)
        is_readable_by(-1, deadline);
    while (wakeful && !is_high(spi->interrupt) && has_edge_by(spi->interrupt, deadline))
        continue;
    return 0;
}

int fb_spi_open(fb_spi *spi, const fb_spi_wiring *wiring, fb_transport *transport)
{
    const uint64_t input = GPIO_V2_LINE_FLAG_INPUT | GPIO_V2_LINE_FLAG_EDGE_RISING;
    const uint64_t ready = wiring->is_target ? GPIO_V2_LINE_FLAG_OUTPUT : input;
    *spi = (fb_spi){open(wiring->device, O_RDWR | O_CLOEXEC), -1, -1, wiring->is_target, false};
    *transport = (fb_transport){wiring->is_target ? target_exchange : controller_exchange, monotonic, spi_wait, spi};
    if (spi->device >= 0 && ioctl(spi->device, SPI_IOC_WR_MODE, &wiring->mode) == 0 &&
        ioctl(spi->device, SPI_IOC_WR_MAX_SPEED_HZ, &wiring->hertz) == 0 &&
        (spi->ready = request_line(wiring->chip, wiring->ready_line, ready)) >= 0 &&
        (spi->interrupt = request_line(wiring->chip, wiring->interrupt_line, input)) >= 0)
        return 0;
    fb_spi_close(spi);
    return -1;
}

void fb_spi_close(fb_spi *spi)
{
    close_fd(&spi->device);
    close_fd(&spi->ready);
    close_fd(&spi->interrupt);
}
