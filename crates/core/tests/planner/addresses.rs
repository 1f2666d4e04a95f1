//! Which of a Node's addresses comes first.

use std::sync::Arc;

use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::{Address, keys};

use crate::model::{Model, Toy, in_service, instance, ip, joining};

/// Numbers from 200 are external.
fn addresses(numbers: &[u8]) -> Vec<Address> {
    numbers
        .iter()
        .map(|&n| if n < 200 { Address::internal(ip(n)) } else { Address::external(ip(n)) })
        .collect()
}

fn with(node: Node) -> Model {
    let mut model = Model::new([instance(1)]);
    model.put(node);
    model
}

fn in_service_with(numbers: &[u8]) -> Model {
    with(Node { addresses: addresses(numbers), ..in_service(1, Readiness::Ready) })
}

/// Lets the cloud list `offered` for a period, and checks what the Node then has.
#[track_caller]
fn offer(model: &mut Model, offered: &[u8], expected: &[u8]) {
    model.account("main").instances.get_mut("1").unwrap().addresses = addresses(offered);
    model.run(1);
    assert_eq!(model.node("m1").unwrap().addresses, addresses(expected));
}

#[test]
fn a_node_in_service_keeps_the_first_of_each_type_while_its_instance_has_it() {
    let mut model = in_service_with(&[2, 1, 202]);
    offer(&mut model, &[1, 2, 202], &[2, 1, 202]);
    offer(&mut model, &[3, 1, 2, 201, 202], &[2, 1, 3, 202, 201]);
    offer(&mut model, &[3, 1, 201], &[1, 3, 201]);
}

#[test]
fn a_new_node_takes_the_cloud_s_order_whatever_its_kubelet_reported() {
    offer(&mut with(Node { addresses: addresses(&[2]), ..joining(1) }), &[1, 2], &[1, 2]);
}

#[test]
fn a_node_ip_or_an_earlier_network_of_the_sort_order_comes_first_but_not_a_lower_number() {
    let mut model = in_service_with(&[130, 9]);
    offer(&mut model, &[8, 9, 130], &[130, 9, 8]);
    let sort_order = vec!["192.0.2.0/25".parse().unwrap()];
    model.world.accounts[0].profile.conventions = Arc::new(Toy { sort_order });
    assert_eq!(model.plan("m1").status.addresses, Some(addresses(&[9, 8, 130])));

    model.edit("m1", |node| _ = node.annotations.insert(keys::PROVIDED_NODE_IP.into(), ip(8).to_string()));
    offer(&mut model, &[8, 9, 130], &[8]);
}

#[test]
fn a_first_address_that_is_gone_for_a_moment_gets_its_place_back_and_one_long_gone_does_not() {
    let mut model = in_service_with(&[1, 2, 3]);
    offer(&mut model, &[2, 3], &[2, 3]);
    offer(&mut model, &[3], &[3]);
    offer(&mut model, &[3, 2, 1], &[1, 2, 3]);
    model.run(40);
    offer(&mut model, &[3, 2, 1], &[1, 2, 3]);

    offer(&mut model, &[3, 2], &[2, 3]);
    model.run(30);
    offer(&mut model, &[1, 2, 3], &[2, 3, 1]);
}
