/* Waits in every way that Linux has, and prints how long each took by the program's own clock. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/can.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

static struct timespec began;
static volatile sig_atomic_t signals;

static void report(const char *name, long result)
{
    const char *error = result < 0 ? strerrorname_np(errno) : "-";
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%s %ld %s %.6f\n", name, result, error, (now.tv_sec - began.tv_sec) + (now.tv_nsec - began.tv_nsec) / 1e9);
    began = now;
}

static struct timespec *from_now(clockid_t clock, int seconds)
{
    static struct timespec time;

    clock_gettime(clock, &time);
    time.tv_sec += seconds;
    return &time;
}

static void count_signal(int signal)
{
    signals += signal != 0;
}

static void *write_later(void *fd)
{
    sleep(2);
    return (void *)write(*(int *)fd, "x", 1);
}

static void *set_the_date_later(void *unused)
{
    sleep(1);
    clock_settime(CLOCK_REALTIME, from_now(CLOCK_REALTIME, 3600));
    return unused;
}

static void timeouts(void)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    struct timeval three = {3, 0};
    struct epoll_event event;
    struct termios settings;
    int ends[2], can = socket(AF_CAN, SOCK_RAW, CAN_RAW), serial = open("/dev/ttyS7", O_RDWR | O_NOCTTY);
    char byte;
    fd_set set;
    sem_t semaphore;
    pthread_t thread;

    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    report("nanosleep", nanosleep(&(struct timespec){1, 500000000}, NULL));
    report("absolute", clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, from_now(CLOCK_MONOTONIC, 2), NULL));
    report("poll", poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 250));
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    report("select", select(ends[0] + 1, &set, NULL, NULL, &(struct timeval){0, 125000}));
    report("select-set", FD_ISSET(ends[0], &set));
    report("epoll", epoll_wait(epoll_create1(0), &event, 1, 750));
    pthread_mutex_lock(&mutex);
    report("condition", pthread_cond_timedwait(&condition, &mutex, from_now(CLOCK_REALTIME, 4)) == ETIMEDOUT);
    sem_init(&semaphore, 0, 0);
    report("semaphore", sem_timedwait(&semaphore, from_now(CLOCK_REALTIME, 5)));
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &three, sizeof three);
    report("socket", read(ends[0], &byte, 1));
    setsockopt(can, SOL_SOCKET, SO_RCVTIMEO, &three, sizeof three);
    report("can", read(can, &(struct can_frame){0}, sizeof(struct can_frame)));
    tcgetattr(serial, &settings);
    cfmakeraw(&settings);
    settings.c_cc[VMIN] = 0;
    settings.c_cc[VTIME] = 7;
    tcsetattr(serial, TCSANOW, &settings);
    report("vtime", read(serial, &byte, 1));

    pthread_create(&thread, NULL, write_later, &ends[1]);
    report("woken", poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 60000));
    pthread_join(thread, NULL);
    pthread_create(&thread, NULL, set_the_date_later, NULL);
    report("date-set", clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &(struct timespec){time(NULL) + 60, 0}, NULL));
    pthread_join(thread, NULL);
}

static void timers(void)
{
    struct itimerspec every_half = {{0, 500000000}, {0, 500000000}};
    struct timespec left;
    unsigned long long count;
    int fd = timerfd_create(CLOCK_MONOTONIC, 0);
    sigset_t set;
    timer_t timer;

    timerfd_settime(fd, 0, &every_half, NULL);
    report("timerfd", read(fd, &count, sizeof count) < 0 ? -1 : (long)count);
    sleep(2);
    report("timerfd-behind", read(fd, &count, sizeof count) < 0 ? -1 : (long)count);
    close(fd);

    signal(SIGALRM, count_signal);
    alarm(3);
    report("interrupted", nanosleep(&(struct timespec){10, 0}, &left));
    report("left", left.tv_sec);

    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    report("sigtimedwait", sigtimedwait(&set, NULL, &(struct timespec){1, 0}));
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN}, &timer);
    timer_settime(timer, 0, &every_half, NULL);
    report("posix-timer", sigwaitinfo(&set, NULL) == SIGRTMIN);
    timer_delete(timer);

    /* The child's end brings a signal that nobody handles, which must neither end the wait nor begin it again. */
    if (fork() == 0)
        _exit(sleep(1));
    report("ignored-signal", poll(NULL, 0, 3000));
    wait(NULL);
}

static void spins(void)
{
    time_t until = from_now(CLOCK_MONOTONIC, 1)->tv_sec;

    while (from_now(CLOCK_MONOTONIC, 0)->tv_sec < until)
        ;
    report("spin-on-clock", 0);
    signals = 0;
    ualarm(100000, 0);
    while (!signals)
        sched_yield();
    report("spin-on-yield", signals);
}

int main(void)
{
    clock_gettime(CLOCK_MONOTONIC, &began);
    timeouts();
    timers();
    spins();
    return 0;
}
