/* server/master/post.h - what sets each kind of child apart, as far as the master is concerned. */
#ifndef GODWIT_SERVER_MASTER_POST_H
#define GODWIT_SERVER_MASTER_POST_H

#include "server/ipc/role.h"
#include "server/master/generation.h"
#include "shutdown/drain.h"

/* A place for one child. */
struct post {
    enum role role;
    size_t index; /* Of the interface or zone. */
};

char *post_name(struct post post, const struct config *config); /* The caller frees it. */
enum log_level post_log_level(struct post post, const struct config *config);
enum drain_phase post_phase(struct post post);
bool post_listens(struct post post); /* Its child accepts clients. */

struct post_fds {
    int control, queue; /* The child's ends; see struct role_setup. */
    int queue_lock;
};

/* The pid, or -1 with errno. The descriptors stay the caller's. */
pid_t post_spawn(struct post post, const struct generation *generation, struct post_fds fds);

#endif
