/* base/libmicrohttpd.h - libmicrohttpd, loaded on demand; see base/library.h. */
#ifndef GODWIT_BASE_LIBMICROHTTPD_H
#define GODWIT_BASE_LIBMICROHTTPD_H

#include <microhttpd.h>

#include "base/library.h"

#define MHD_SONAME "libmicrohttpd.so.12"
#define FROM_MHD(name) LIBRARY_FUNCTION(MHD_SONAME, name)

#define MHD_add_connection FROM_MHD(MHD_add_connection)
#define MHD_add_response_header FROM_MHD(MHD_add_response_header)
#define MHD_create_post_processor FROM_MHD(MHD_create_post_processor)
#define MHD_create_response_from_callback FROM_MHD(MHD_create_response_from_callback)
#define MHD_destroy_post_processor FROM_MHD(MHD_destroy_post_processor)
#define MHD_destroy_response FROM_MHD(MHD_destroy_response)
#define MHD_get_connection_info FROM_MHD(MHD_get_connection_info)
#define MHD_get_connection_values FROM_MHD(MHD_get_connection_values)
#define MHD_get_daemon_info FROM_MHD(MHD_get_daemon_info)
#define MHD_get_timeout FROM_MHD(MHD_get_timeout)
#define MHD_lookup_connection_value FROM_MHD(MHD_lookup_connection_value)
#define MHD_post_process FROM_MHD(MHD_post_process)
#define MHD_queue_response FROM_MHD(MHD_queue_response)
#define MHD_resume_connection FROM_MHD(MHD_resume_connection)
#define MHD_run FROM_MHD(MHD_run)
#define MHD_start_daemon FROM_MHD(MHD_start_daemon)
#define MHD_stop_daemon FROM_MHD(MHD_stop_daemon)
#define MHD_suspend_connection FROM_MHD(MHD_suspend_connection)

#endif
