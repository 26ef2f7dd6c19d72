//! The value of `--fail-call`.

use nix::errno::Errno;
use rxe_check::run::FailingCall;

/// The calls that can report an error.
const VERBS: &str = "\
    ibv_advise_mr ibv_alloc_dm ibv_alloc_mw ibv_alloc_parent_domain ibv_alloc_pd ibv_alloc_td \
    ibv_attach_mcast ibv_bind_mw ibv_close_device ibv_close_xrcd ibv_create_ah \
    ibv_create_ah_from_wc ibv_create_comp_channel ibv_create_cq ibv_create_cq_ex ibv_create_qp \
    ibv_create_qp_ex ibv_create_srq ibv_create_srq_ex ibv_dealloc_mw ibv_dealloc_pd ibv_dealloc_td \
    ibv_dereg_mr ibv_destroy_ah ibv_destroy_comp_channel ibv_destroy_cq ibv_destroy_qp \
    ibv_destroy_srq ibv_detach_mcast ibv_free_dm ibv_get_async_event ibv_get_cq_event \
    ibv_get_device_list ibv_modify_qp ibv_modify_srq ibv_next_poll ibv_open_device ibv_open_qp \
    ibv_open_xrcd ibv_poll_cq ibv_post_recv ibv_post_send ibv_post_srq_recv ibv_query_device \
    ibv_query_device_ex ibv_query_gid ibv_query_gid_ex ibv_query_gid_table ibv_query_pkey \
    ibv_query_port ibv_query_qp ibv_query_srq ibv_reg_dm_mr ibv_reg_mr ibv_req_notify_cq \
    ibv_rereg_mr ibv_resize_cq ibv_start_poll ibv_wr_complete rdma_accept rdma_bind_addr \
    rdma_connect rdma_create_event_channel rdma_create_id rdma_create_qp rdma_create_qp_ex \
    rdma_create_srq rdma_destroy_id rdma_disconnect rdma_get_cm_event rdma_get_devices \
    rdma_getaddrinfo rdma_listen rdma_reject rdma_resolve_addr rdma_resolve_route rdma_set_option";

pub fn parse(text: &str) -> Result<FailingCall, String> {
    let form = "expected VERB:N=ERROR, such as ibv_reg_mr:3=ENOMEM";
    let (call, error) = text.split_once('=').ok_or(form)?;
    let (verb, number) = call.split_once(':').ok_or(form)?;
    if !VERBS.split(' ').any(|known| known == verb) {
        return Err(format!("{verb} is not among the calls that can be failed: {VERBS}"));
    }
    let (number, onwards) = number.strip_suffix('+').map_or((number, false), |it| (it, true));
    let number = number.parse().ok().filter(|&number| number > 0).ok_or("calls count from 1")?;
    let name = error.to_ascii_uppercase().replace("ENOTSUP", "EOPNOTSUPP");
    let is_it = |&errno: &i32| {
        let known = Errno::from_raw(errno);
        known != Errno::UnknownErrno && (name == format!("{known:?}") || name == errno.to_string())
    };
    let errno = (1..256).find(is_it).ok_or(format!("{error} is not an errno, such as ENOMEM"))?;
    Ok(FailingCall { verb: verb.into(), number, onwards, errno })
}

#[test]
fn a_failing_call_needs_a_known_verb_a_number_and_an_errno() {
    let call = FailingCall { verb: "ibv_reg_mr".into(), number: 3, onwards: true, errno: 12 };
    assert_eq!(parse("ibv_reg_mr:3+=ENOMEM"), Ok(call.clone()));
    assert_eq!(parse("ibv_reg_mr:3+=12"), Ok(call));
    for (text, reason) in [
        ("ibv_reg_mr=EIO", "expected VERB:N=ERROR"),
        ("ibv_regmr:1=EIO", "not among"),
        ("ibv_reg_mr:0=EIO", "count from 1"),
        ("ibv_reg_mr:1=0", "not an errno"),
    ] {
        assert!(parse(text).unwrap_err().contains(reason), "{text}");
    }
}
