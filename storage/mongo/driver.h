/* storage/mongo/driver.h - libmongoc, loaded on demand; see base/library.h. */
#ifndef GODWIT_STORAGE_MONGO_DRIVER_H
#define GODWIT_STORAGE_MONGO_DRIVER_H

#include <mongoc/mongoc.h>

#include "base/library.h"

#if MONGOC_MAJOR_VERSION >= 2
#define MONGOC_SONAME "libmongoc2.so.2"
#else
#define MONGOC_SONAME "libmongoc-1.0.so.0"
#endif
#define FROM_MONGOC(name) LIBRARY_FUNCTION(MONGOC_SONAME, name)

#define mongoc_apm_callbacks_destroy FROM_MONGOC(mongoc_apm_callbacks_destroy)
#define mongoc_apm_callbacks_new FROM_MONGOC(mongoc_apm_callbacks_new)
#define mongoc_apm_server_heartbeat_succeeded_get_context                                          \
    FROM_MONGOC(mongoc_apm_server_heartbeat_succeeded_get_context)
#define mongoc_apm_server_heartbeat_succeeded_get_reply                                            \
    FROM_MONGOC(mongoc_apm_server_heartbeat_succeeded_get_reply)
#define mongoc_apm_set_server_heartbeat_succeeded_cb                                               \
    FROM_MONGOC(mongoc_apm_set_server_heartbeat_succeeded_cb)
#define mongoc_client_command_simple FROM_MONGOC(mongoc_client_command_simple)
#define mongoc_client_destroy FROM_MONGOC(mongoc_client_destroy)
#define mongoc_client_get_collection FROM_MONGOC(mongoc_client_get_collection)
#define mongoc_client_new_from_uri_with_error FROM_MONGOC(mongoc_client_new_from_uri_with_error)
#define mongoc_client_reset FROM_MONGOC(mongoc_client_reset)
#define mongoc_client_set_apm_callbacks FROM_MONGOC(mongoc_client_set_apm_callbacks)
#define mongoc_client_set_error_api FROM_MONGOC(mongoc_client_set_error_api)
#define mongoc_collection_destroy FROM_MONGOC(mongoc_collection_destroy)
#define mongoc_collection_find_indexes_with_opts                                                   \
    FROM_MONGOC(mongoc_collection_find_indexes_with_opts)
#define mongoc_collection_find_with_opts FROM_MONGOC(mongoc_collection_find_with_opts)
#define mongoc_cursor_destroy FROM_MONGOC(mongoc_cursor_destroy)
#define mongoc_cursor_error FROM_MONGOC(mongoc_cursor_error)
#define mongoc_cursor_next FROM_MONGOC(mongoc_cursor_next)
#define mongoc_init FROM_MONGOC(mongoc_init)
#define mongoc_log_set_handler FROM_MONGOC(mongoc_log_set_handler)
#define mongoc_uri_destroy FROM_MONGOC(mongoc_uri_destroy)
#define mongoc_uri_get_appname FROM_MONGOC(mongoc_uri_get_appname)
#define mongoc_uri_get_database FROM_MONGOC(mongoc_uri_get_database)
#define mongoc_uri_get_option_as_int32 FROM_MONGOC(mongoc_uri_get_option_as_int32)
#define mongoc_uri_new_with_error FROM_MONGOC(mongoc_uri_new_with_error)
#define mongoc_uri_set_appname FROM_MONGOC(mongoc_uri_set_appname)
#define mongoc_uri_set_option_as_bool FROM_MONGOC(mongoc_uri_set_option_as_bool)
#define mongoc_uri_set_option_as_int32 FROM_MONGOC(mongoc_uri_set_option_as_int32)

#endif
