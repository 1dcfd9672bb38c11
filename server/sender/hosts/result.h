/* server/sender/hosts/result.h - how an attempt, or one step of it, ended. A plain value. */
#ifndef GODWIT_SERVER_SENDER_HOSTS_RESULT_H
#define GODWIT_SERVER_SENDER_HOSTS_RESULT_H

#include "proto/reply.h"
#include "proto/reply_rule.h"
#include "server/ipc/link.h"

struct result {
    enum verdict verdict;
    const char *category; /* Static text, or a hook's; NULL unless deferred or rejected. */
    struct failure reply;
    bool slow_down, dead, dsn_passed_on;
    enum return_cause cause;
    enum dial_failure dial;
    bool shortage; /* See result_of_shortage(). */
};

/* A failure that we found ourselves. A status of class 4 defers, and one of class 5 rejects. */
struct result result_local(enum failure_scope scope, const char *category,
                           struct enhanced_status status, const char *format, ...) PRINTF_LIKE(4);
/* This machine lacks descriptors, memory or ports. The job goes back to the queue at no cost. */
struct result result_of_shortage(const char *shortage);
/* For any reply but the one hoped for. One that is no refusal either is a protocol error. */
struct result result_of_refusal(const struct reply *reply, enum smtp_stage stage);

#endif
