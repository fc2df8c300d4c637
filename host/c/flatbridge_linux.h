/* Transports for Linux, and the lockstep calls. A call that opens something returns 0, or -1 with errno set. */

#ifndef FLATBRIDGE_LINUX_H
#define FLATBRIDGE_LINUX_H

#include "flatbridge.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Flight software's connection to a lockstep run. It may be used without any boards. */
typedef struct {
    int socket;
    /* In nanoseconds of bench time. */
    uint64_t now, slice;
} fb_lockstep;

/* Returns once the first turn has begun. With ENOENT the bench is not in lockstep. */
int fb_lockstep_join(fb_lockstep *lockstep, const char *folder);
/* Ends the turn, and returns in the next: at `until`, or if it is `wakeful` at an interrupt. */
int fb_lockstep_sleep(fb_lockstep *lockstep, uint64_t until, bool wakeful);
void fb_lockstep_leave(fb_lockstep *lockstep);

/* A virtual port, in a bench's run folder. It joins the lockstep if there is one. */
typedef struct {
    fb_lockstep lockstep;
    int socket;
    uint8_t *memory;
} fb_desk;

int fb_desk_open(fb_desk *desk, const char *folder, const char *port, fb_transport *transport);
void fb_desk_close(fb_desk *desk);

typedef struct {
    const char *device; /* such as /dev/spidev0.0 */
    uint32_t hertz;
    uint8_t mode;
    /* Whether the bridge has the clock. The ready line is then an output here, and else an input. */
    bool is_target;
    const char *chip; /* such as /dev/gpiochip0 */
    uint32_t ready_line, interrupt_line;
} fb_spi_wiring;

typedef struct {
    int device, ready, interrupt;
    bool is_target, has_clocked;
} fb_spi;

/* As a target, each access waits for as long as the bridge does not clock. */
int fb_spi_open(fb_spi *spi, const fb_spi_wiring *wiring, fb_transport *transport);
void fb_spi_close(fb_spi *spi);

#ifdef __cplusplus
}
#endif

#endif
