/* The programs that are measured under `exec`, and the bare responder that it is measured beside.
 *
 *   intercepted reads COUNT     prints the seconds that each I2C read took
 *   intercepted bare COUNT      the same, answered from a parent that does only what seccomp needs
 *   intercepted loop SECONDS    a control loop at 10 Hz: reads a sensor, and writes an output
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/i2c-dev.h>
#include <linux/i2c.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* Debian 12's headers are older than this request, which `exec` uses too. */
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int read_sensor(int bus)
{
    unsigned char pointer = 0, value[2] = {0};
    struct i2c_msg messages[] = {{0x48, 0, 1, &pointer}, {0x48, I2C_M_RD, 2, value}};

    if (ioctl(bus, I2C_RDWR, &(struct i2c_rdwr_ioctl_data){messages, 2}) != 2)
        abort();
    return value[0];
}

static void time_reads(int bus, int count)
{
    double *trips = calloc(count, sizeof *trips);

    for (int turn = 0; turn < count; turn++) {
        double began = now();

        read_sensor(bus);
        trips[turn] = now() - began;
    }
    for (int turn = 0; turn < count; turn++)
        printf("%.9f\n", trips[turn]);
}

static void control_loop(int bus, int seconds)
{
    struct timespec next;

    ioctl(bus, I2C_SLAVE, 0x18);
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (int cycle = 0; cycle < 10 * seconds; cycle++) {
        next.tv_sec += (next.tv_nsec + 100000000) / 1000000000;
        next.tv_nsec = (next.tv_nsec + 100000000) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
        if (write(bus, (unsigned char[]){1, read_sensor(bus) < 21}, 2) != 2)
            abort();
    }
}

static void copy(pid_t process, void *here, void *there, size_t length, int is_write)
{
    struct iovec local = {here, length}, remote = {there, length};

    if ((is_write ? process_vm_writev : process_vm_readv)(process, &local, 1, &remote, 1, 0) != (ssize_t)length)
        abort();
}

/* The filter stops only I2C_RDWR, so the parent, which has it too, is free to answer. */
static void bare(int count)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 24), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, I2C_RDWR, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW, listener;

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){6, steps});
    ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
    if (fork() == 0)
        return time_reads(0, count);
    while (count--) {
        struct seccomp_notif call = {0};
        struct i2c_rdwr_ioctl_data transfer;
        struct i2c_msg messages[2];
        unsigned char bytes[2] = {0};

        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
            abort();
        copy(call.pid, &transfer, (void *)(size_t)call.data.args[2], sizeof transfer, 0);
        copy(call.pid, messages, transfer.msgs, sizeof messages, 0);
        copy(call.pid, bytes, messages[0].buf, 1, 0);
        copy(call.pid, bytes, messages[1].buf, 2, 1);
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){.id = call.id, .val = 2});
    }
}

int main(int count, char **words)
{
    if (count != 3)
        return 2;
    if (!strcmp(words[1], "bare"))
        bare(atoi(words[2]));
    else if (!strcmp(words[1], "reads"))
        time_reads(open("/dev/i2c-1", O_RDWR), atoi(words[2]));
    else
        control_loop(open("/dev/i2c-1", O_RDWR), atoi(words[2]));
    return 0;
}
