/* server/ctl/store/move.c - `godwitctl move`: from the embedded store to MongoDB, or back. */
#include "server/ctl/store/move.h"

#include <string.h>

#include "proto/toml.h"
#include "server/config/formats.h"
#include "server/ctl/output.h"
#include "server/ctl/progress.h"
#include "server/ctl/settings.h"
#include "server/ctl/words.h"

enum { LEFTOVERS_COUNTED = 1000000 };

/* The default is ZoneMTA's database on this machine, which is no queue to empty unasked. */
static bool names_mongodb(const struct config *config)
{
    const struct toml *dbs = toml_get(config->tree, SPAN("dbs"));
    const struct toml *mongo = toml_get(dbs, SPAN("mongo")),
                      *sender = toml_get(dbs, SPAN("sender"));
    return config->queue.backend == BACKEND_MONGODB ||
           (mongo != NULL && mongo->place.source != NULL) ||
           (sender != NULL && sender->place.source != NULL);
}

static void describe_stores(struct move *move, const struct arguments *arguments,
                            const struct config *config, enum queue_backend to)
{
    struct queue_config queue = config->queue;
    if (option_given(arguments, "mongo")) {
        queue.mongo_uri = option_text(arguments, "mongo");
        queue.mongo_database = NULL;
    }
    if (option_given(arguments, "path"))
        queue.path = option_text(arguments, "path");
    move->source.queue = move->target.queue = queue;
    move->source.queue.backend = to == BACKEND_MONGODB ? BACKEND_EMBEDDED : BACKEND_MONGODB;
    move->target.queue.backend = to;
}

/* Relays may run on a target in MongoDB. */
static bool open_stores(struct move *move, const struct config *config)
{
    struct direct_store *source = &move->source, *target = &move->target;
    return direct_exists(source) && direct_lock(source, config) &&
           (queue_is_shared(&target->queue) || direct_lock(target, config)) &&
           direct_assume_user(!queue_is_shared(&target->queue) ? target : source, config) &&
           direct_open(source, true) && move_source_is_unused(move) && direct_open(target, true);
}

static void advise(const struct arguments *arguments, const struct config *config,
                   const struct direct_store *target)
{
    bool embedded = !queue_is_shared(&target->queue);
    bool elsewhere = option_given(arguments, embedded ? "path" : "mongo");
    if (config->queue.backend == target->queue.backend && !elsewhere) {
        say("The settings name the new store already. Start godwit.");
        return;
    }
    say("Set this, and start godwit:");
    say("    queue.backend = \"%s\"", embedded ? "embedded" : "mongodb");
    if (elsewhere && embedded) {
        char *path = realpath(target->queue.path, NULL);
        say("    queue.path = \"%s\"", path != NULL ? path : target->queue.path);
        free(path);
    } else if (elsewhere) {
        say("    dbs.mongo = (the URI that you gave)");
        say("    dbs.sender = \"\"");
    }
}

static int carry_out(struct move *move)
{
    int64_t rows, messages;
    bool done = move_lists(move, false) && move_mail(move) && move_lists(move, true) &&
                direct_do(&move->source, (struct store_op){ .kind = STORE_COMPACT }) &&
                direct_count(&move->source, LEFTOVERS_COUNTED, &rows, &messages);
    progress_hide();
    if (!done) {
        complain("the move is unfinished, and nothing is lost: run it again");
        return EXIT_FAILURE;
    }
    say("Moved %s, %s, %s and %s.", count_words(move->messages, "message").text,
        count_words(move->rows, "recipient").text,
        count_words(move->suppressions, "suppression").text,
        count_words(move->records, "record").text);
    if (rows + messages == 0)
        return EXIT_SUCCESS;
    say("%s and %s are still in the old store. Run godwitctl fsck --repair on it, and move again.",
        count_words(messages, "message").text, count_words(rows, "recipient").text);
    return EXIT_PARTLY;
}

static int move_between(const struct arguments *arguments, const struct config *config,
                        enum queue_backend to)
{
    if (!option_given(arguments, "mongo") && !names_mongodb(config))
        return usage_error(arguments, "the settings name no MongoDB, so give --mongo=URI");
    struct move move = { .ignores_locks = option_given(arguments, "ignore-locks") };
    describe_stores(&move, arguments, config, to);
    int status =
        open_stores(&move, config) && move_place_tenants(&move) ? carry_out(&move) : EXIT_FAILURE;
    if (status != EXIT_FAILURE)
        advise(arguments, config, &move.target);
    direct_close(&move.source);
    direct_close(&move.target);
    return status;
}

static int run_move(const struct arguments *arguments)
{
    struct span to = span_of(option_text(arguments, "to"));
    const char *uri = option_text(arguments, "mongo");
    if (!span_is(to, "mongodb") && !span_is(to, "embedded"))
        return usage_error(arguments, "give --to=mongodb or --to=embedded");
    if (uri != NULL && check_mongo_uri(uri) != NULL)
        return usage_error(arguments, "--mongo takes %s", check_mongo_uri(uri));
    struct config *config = settings_load(option_text(arguments, "config"));
    if (config == NULL)
        return EXIT_FAILURE;
    int status = move_between(arguments, config,
                              span_is(to, "mongodb") ? BACKEND_MONGODB : BACKEND_EMBEDDED);
    config_free(&config);
    return status;
}

const struct command move_command = {
    .name = "move",
    .summary = "move the queue from the embedded store to MongoDB, or back",
    .details =
        "Stop every relay on the old store first. If the move is interrupted, run it again.\n",
    .options = { OPTIONS({ "to", "mongodb|embedded", "the store that gets the queue" },
                         { "mongo", "URI", "the database, instead of dbs.mongo and dbs.sender" },
                         { "path", "DIR", "the embedded store, instead of queue.path" },
                         { "ignore-locks", NULL, "also move mail that a dead ZoneMTA has locked" },
                         CONFIG_OPTION) },
    .run = run_move,
};
