#include "server/master/child_start.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/libcurl.h"
#include "base/libmicrohttpd.h"
#include "base/loop.h"
#include "base/text_file.h"
#include "proto/header_decode.h"
#include "server/auth/api_credentials.h"
#include "server/auth/receiver_secrets.h"
#include "server/auth/sealed_hash.h"
#include "server/auth/service_account.h"
#include "server/config/rule_file.h"
#include "server/config/store_choice.h"
#include "server/event/gelf.h"
#include "server/event/remote_log.h"
#include "server/hook/hook.h"
#include "server/intake/upload.h"
#include "server/ipc/control.h"
#include "server/ipc/fence.h"
#include "server/jail/jail.h"
#include "server/master/confine.h"
#include "server/master/spawn.h"
#include "server/net/client_tls.h"
#include "server/net/redis_link.h"
#include "server/net/server_tls.h"
#include "server/net/services.h"
#include "server/net/trust.h"
#include "server/plugin/plugins.h"
#include "server/system/queue_disk.h"
#include "storage/store.h"

/* All of this lasts as long as the process. */
static struct {
    struct span packed; /* A mapping, until the order has been carried out. */
    struct order order;
    struct role_setup setup;
    struct receiver_secrets receiver_secrets;
} child;

bool is_child_process(void)
{
    return getenv(ORDER_VARIABLE) != NULL;
}

/* SIGPIPE and SIGXFSZ are ignored already, as in the master. */
static void ignore_signals(void)
{
    sigset_t signals = spawn_master_signals();
    for (int number = 1; number < NSIG; number++) {
        if (number != SIGCHLD && sigismember(&signals, number) == 1)
            signal(number, SIG_IGN);
    }
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

static bool read_order(void)
{
    uint64_t number;
    if (!span_to_u64(span_of(getenv(ORDER_VARIABLE)), &number) || number > INT32_MAX)
        return false;
    int fd = (int)number;
    off_t size = lseek(fd, 0, SEEK_END);
    void *bytes = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    close(fd);
    if (bytes == MAP_FAILED)
        return false;
    child.packed = (struct span){ bytes, (size_t)size };
    return order_read(&(struct wire){ .rest = child.packed }, &child.order);
}

static void open_log(const struct order *order)
{
    log_set_output(order->fds[FD_LOG], order->log_format);
    log_set_json(order->log_json);
    log_set_name(order->name);
    log_use_loop();
}

static bool load_receiver(const struct order *order, struct role_setup *setup, struct buf *errors)
{
    setup->interface = config_interface(setup->config, order->entry);
    setup->secrets = &child.receiver_secrets;
    if (!receiver_tls_new(setup->interface, &setup->tls, errors))
        return false;
    if (setup->tls != NULL)
        receiver_tls_set_ticket_keys(setup->tls, order->secrets);
    return receiver_secrets_load(&child.receiver_secrets, setup->interface,
                                 order->fds[FD_PENALTIES], errors);
}

static bool load_sender(const struct order *order, struct role_setup *setup, struct buf *errors)
{
    const struct config *config = setup->config;
    setup->zone = config_zone(config, order->entry);
    setup->tls = sender_tls_new(setup->zone, errors);
    setup->reply_rules = rule_file_load(config->bounces_file, errors);
    return setup->tls != NULL && setup->reply_rules != NULL &&
           trust_read_for_sts(config, &setup->sts_trusted, errors) &&
           service_accounts_load(setup->zone, &setup->service_accounts, errors);
}

static bool load_parser(struct role_setup *setup, struct buf *errors)
{
    charsets_load_common();
    setup->reply_rules = rule_file_load(setup->config->bounces_file, errors);
    return setup->reply_rules != NULL;
}

/* The master has loaded the same bytes, and has logged whatever there was to say about them. */
static bool load_role(const struct order *order, struct role_setup *setup, struct buf *errors)
{
    bool good = true;
    log_set_level(LEVEL_SILENT);
    file_snapshot_replay(order->files);
    if (order->role == ROLE_RECEIVER || order->role == ROLE_REPORTS)
        good = load_receiver(order, setup, errors);
    else if (order->role == ROLE_PARSER)
        good = load_parser(setup, errors);
    else if (order->role == ROLE_SENDER)
        good = load_sender(order, setup, errors);
    else if (order->role == ROLE_PASSWORDS)
        good = passwords_load(config_interface(setup->config, order->entry), &setup->passwords,
                              errors);
    else if (order->role == ROLE_API || order->role == ROLE_UNSUBSCRIBE)
        good = (setup->api_credentials = api_credentials_unpack(order->secrets)) != NULL;
    file_snapshot_end();
    if (order->role == ROLE_QUEUE || order->role == ROLE_PASSWORDS)
        good &= sealed_hash_use_key(order->secrets);
    redis_link_read_authorities(&setup->config->redis);
    if (order->role == ROLE_RECEIVER || order->role == ROLE_API || order->role == ROLE_QUEUE ||
        order->role == ROLE_SENDER)
        trust_hold_system();
    if (order->role == ROLE_QUEUE && !queue_is_shared(&setup->config->queue))
        queue_disk_open(setup->config->queue.path);
    log_set_level(order->log_level);
    return good;
}

/* Later, the process may lack the right or a descriptor to do this. */
static bool load_libraries(enum role role, const struct config *config, struct buf *errors)
{
    if (role == ROLE_STORE_WRITER || role == ROLE_STORE_READER)
        return config->queue.backend != BACKEND_MONGODB || store_load_driver(errors);
    bool uses_http = role == ROLE_QUEUE || role == ROLE_SENDER ||
                     (role == ROLE_RECEIVER && plugins_use_http(config, CONTEXT_RECEIVER)) ||
                     (role == ROLE_API && plugins_use_http(config, CONTEXT_MAIN));
    return (!uses_http || library_load(CURL_SONAME, errors)) &&
           ((role != ROLE_API && role != ROLE_UNSUBSCRIBE) || library_load(MHD_SONAME, errors));
}

static bool set_up(const struct order *order, struct role_setup *setup, struct buf *errors)
{
    *setup = (struct role_setup){ .config = config_unpack(order->settings),
                                  .control_fd = order->fds[FD_CONTROL],
                                  .queue_fd = order->fds[FD_QUEUE],
                                  .listener_fds = order->listener_fds,
                                  .listener_count = order->listener_count,
                                  .writer = order->role == ROLE_STORE_WRITER };
    if (setup->config == NULL) {
        buf_append_text(errors, "cannot read its settings");
        return false;
    }
    if (order->fds[FD_FENCE] >= 0 && !fence_join(order->fds[FD_FENCE])) {
        buf_printf(errors, "cannot share memory with the other children: %s", strerror(errno));
        return false;
    }
    if (!load_libraries(order->role, setup->config, errors) || !load_role(order, setup, errors))
        return false;
    queue_id_use_salt(order->queue_id_salt);
    gelf_inherit(setup->config, &order->gelf_address);
    remote_log_inherit(&order->remote_log_address);
    return true;
}

static bool give_up_privileges(const struct order *order, struct buf *errors)
{
    if (account_assume(&order->account) && account_limit_root())
        return true;
    buf_printf(errors, "cannot switch to user %u and group %u (see the setting user): %s",
               order->account.uid, order->account.gid, strerror(errno));
    return false;
}

static int refuse_to_run(const struct order *order, struct buf *errors)
{
    static const struct child_events never_called;
    if (order->fds[FD_CONTROL] >= 0)
        child_listen(order->fds[FD_CONTROL], &never_called, NULL);
    child_report_failure("%.*s", SPAN_ARG(span_trim(buf_peek(errors))));
    buf_free(errors);
    return EXIT_FAILURE;
}

static int run(const struct order *order, role_main_fn *const *mains)
{
    struct buf errors = { 0 };
    if (!set_up(order, &child.setup, &errors) || !give_up_privileges(order, &errors))
        return refuse_to_run(order, &errors);
    /* A change of user clears this, so it comes after; by then the master may have gone. */
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    if (getppid() != order->master)
        return EXIT_FAILURE;
    if (!confine_child(order, child.setup.config)) {
        buf_printf(&errors, "cannot confine itself: %s", strerror(errno));
        return refuse_to_run(order, &errors);
    }
    /* The order's text and spans end here. */
    munmap((void *)child.packed.ptr, child.packed.len);
    alloc_give_back();
    services_configure(child.setup.config);
    int status = mains[order->role](&child.setup);
    hooks_end();
    services_close();
    jail_log_refusals();
    return status;
}

int child_start(role_main_fn *const *mains)
{
    if (!read_order()) {
        log_error(ORDER_VARIABLE " is for godwit's own children: unset it");
        return EXIT_FAILURE;
    }
    ignore_signals();
    prctl(PR_SET_NAME, child.order.role == ROLE_PASSWORDS ? "passwords" : child.order.title);
    alloc_favour_speed();
    loop_open();
    open_log(&child.order);
    int status = run(&child.order, mains);
    log_flush();
    return status;
}
