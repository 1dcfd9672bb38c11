/* server/api/api.c - the API process's start and end. */
#include "server/api/api.h"

#include "base/loop.h"
#include "server/api/http.h"
#include "server/api/test_auth.h"
#include "server/hook/hook.h"
#include "server/intake/identity.h"
#include "server/ipc/control.h"
#include "server/net/acceptor.h"
#include "server/plugin/plugins.h"

struct api api;

static struct acceptor *acceptor;
static int exit_status;

static void on_accepted(void *arg, int fd, const struct endpoint *peer)
{
    http_serve(fd, peer);
}

static void on_drained(void)
{
    if (hooks_announcing() > 0)
        hooks_when_quiet(loop_stop);
    else
        loop_stop();
}

static void on_finish(void *arg)
{
    if (acceptor != NULL)
        acceptor_take_waiting(acceptor);
    acceptor_free(&acceptor);
    test_auth_give_up();
    http_drain(false, on_drained);
}

static void on_queue_lost(void *arg)
{
    if (!child_closing()) {
        log_event(LEVEL_ERROR, "QUEUE_CONNECTION_CLOSED", FIELD_TEXT("interface", "api"));
        exit_status = EXIT_FAILURE;
    }
    acceptor_free(&acceptor);
    test_auth_give_up();
    http_drain(true, loop_stop);
}

static bool start(void)
{
    if (http_open(&api.config->api, api.credentials->key, api.credentials->cert))
        return plugins_start(api.config, CONTEXT_MAIN);
    child_report_failure("libmicrohttpd does not start");
    return false;
}

int api_main(const struct role_setup *setup)
{
    static const struct child_events events = { .finish = on_finish };
    api = (struct api){ setup->config, setup->api_credentials,
                        uploader_new(setup->queue_fd, on_queue_lost, NULL),
                        penalties_new(setup->config->api.auth_failure_delay_ms) };
    acceptor = acceptor_new(setup->listener_fds, setup->listener_count, on_accepted, NULL);
    identities_start();
    child_listen(setup->control_fd, &events, NULL);
    if (start()) {
        child_ready();
        loop_run();
    } else {
        exit_status = EXIT_FAILURE;
    }
    acceptor_free(&acceptor);
    http_close();
    identities_stop();
    penalties_free(&api.penalties);
    uploader_free(&api.uploader);
    return exit_status;
}
