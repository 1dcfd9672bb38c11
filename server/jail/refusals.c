#include "server/jail/refusals.h"

#include <errno.h>
#include <seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <ucontext.h>

#include "base/clock.h"
#include "base/log.h"

#define QUIET_MS (10 * MINUTE_MS)

#if defined(__x86_64__)
#define FAIL_CALL(machine) ((machine).gregs[REG_RAX] = -ENOSYS)
#elif defined(__i386__)
#define FAIL_CALL(machine) ((machine).gregs[REG_EAX] = -ENOSYS)
#elif defined(__aarch64__)
#define FAIL_CALL(machine) ((machine).regs[0] = (unsigned long long)-ENOSYS)
#elif defined(__arm__)
#define FAIL_CALL(machine) ((machine).arm_r0 = (unsigned long)-ENOSYS)
#elif defined(__riscv)
#define FAIL_CALL(machine) ((machine).__gregs[REG_A0] = (unsigned long)-ENOSYS)
#endif

/* The last is shared by all the calls that find no room. */
static struct refusal {
    atomic_int call;
    atomic_uint unlogged;
    int64_t quiet_until_ms;
} refusals[32];
static atomic_size_t refusal_count;

bool refusals_can_be_caught(void)
{
#ifdef FAIL_CALL
    return true;
#else
    return false;
#endif
}

/* The call may have come from inside malloc() or the log, so the logging has to wait. */
static void on_refusal(int number, siginfo_t *info, void *context)
{
    if (info->si_code <= 0)
        return; /* A process sent this, and no call was made. */
#ifdef FAIL_CALL
    FAIL_CALL(((ucontext_t *)context)->uc_mcontext);
#endif
    size_t at = 0;
    while (at < refusal_count && at < COUNT_OF(refusals) - 1 &&
           refusals[at].call != info->si_syscall)
        at++;
    refusals[at].call = info->si_syscall;
    refusals[at].unlogged++;
    if (at == refusal_count)
        refusal_count = at + 1;
}

void refusals_catch(void)
{
    memset(refusals, 0, sizeof refusals);
    refusal_count = 0;
    struct sigaction action = { .sa_sigaction = on_refusal, .sa_flags = SA_SIGINFO };
    sigaction(SIGSYS, &action, NULL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGSYS);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

void refusals_log(void)
{
    for (struct refusal *each = refusals; each < refusals + refusal_count; each++) {
        if (each->unlogged == 0 || elapsed_ms() < each->quiet_until_ms)
            continue;
        each->quiet_until_ms = elapsed_ms() + QUIET_MS;
        unsigned times = atomic_exchange(&each->unlogged, 0);
        char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, each->call);
        log_event(LEVEL_ERROR, "FORBIDDEN_CALL", FIELD_TEXT("call", name),
                  FIELD_INT("number", each->call), FIELD_INT("times", times));
        free(name);
    }
}
