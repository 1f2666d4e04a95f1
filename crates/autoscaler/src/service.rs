//! The calls of the protocol.

use jiff::Timestamp;
use kubemoor_core::servers::scaling::{InstanceState, ScalableGroup};
use kubemoor_core::servers::{Departure, Failure};
use tonic::{Request, Response, Result, Status};

use crate::groups::KnownGroups;
use crate::proto::cloud_provider_server::CloudProvider;
use crate::proto::instance_status::State;
use crate::proto::{
    Empty, Group, GroupId, Groups, Instance, InstanceError, InstanceStatus, Instances, OneGroup, OneNode,
    Resize, TargetSize, Template, Victims,
};
use crate::template;

const OUT_OF_RESOURCES: i32 = 1;
const OTHER_ERROR: i32 = 99;

fn describe(group: ScalableGroup<'_>) -> Group {
    let ScalableGroup { group, servers, .. } = group;
    Group { id: group.name.clone(), min_size: servers.min, max_size: servers.max, debug: servers.revision() }
}

fn error(failure: &Failure) -> InstanceError {
    let class = if failure.departure == Departure::NotCreated { OUT_OF_RESOURCES } else { OTHER_ERROR };
    InstanceError { code: format!("{:?}", failure.departure), message: failure.cause.clone(), class }
}

fn instance((id, state): (String, InstanceState<'_>)) -> Instance {
    let (state, error) = match state {
        InstanceState::Creating(failure) => (State::Creating, failure.map(error)),
        InstanceState::Running => (State::Running, None),
        InstanceState::Deleting => (State::Deleting, None),
    };
    Instance { id, status: Some(InstanceStatus { state: state.into(), error }) }
}

impl KnownGroups {
    async fn resize(&self, Resize { delta, id }: Resize, sign: i32) -> Result<Response<Empty>> {
        if delta.signum() != sign {
            return Err(Status::invalid_argument(format!("a delta of {delta} does not fit this call")));
        }
        let size = self.edit(&id, |group| group.resized(delta)).await?;
        tracing::info!(group = id, size, "the autoscaler has set the size");
        Ok(Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl CloudProvider for KnownGroups {
    /// An error here has the autoscaler skip its round, where one from `NodeGroups` would be taken for no groups.
    async fn refresh(&self, _: Request<Empty>) -> Result<Response<Empty>> {
        self.with_all(|_| Response::new(Empty {}))
    }

    async fn cleanup(&self, _: Request<Empty>) -> Result<Response<Empty>> {
        Ok(Response::new(Empty {}))
    }

    async fn gpu_label(&self, _: Request<Empty>) -> Result<Response<Empty>> {
        Ok(Response::new(Empty {}))
    }

    async fn get_available_gpu_types(&self, _: Request<Empty>) -> Result<Response<Empty>> {
        Ok(Response::new(Empty {}))
    }

    async fn node_groups(&self, _: Request<Empty>) -> Result<Response<Groups>> {
        self.with_all(|groups| Response::new(Groups { groups: groups.map(describe).collect() }))
    }

    async fn node_group_for_node(&self, request: Request<OneNode>) -> Result<Response<OneGroup>> {
        let provider_id = request.into_inner().node.unwrap_or_default().provider_id;
        let owner =
            self.with_all(|mut groups| (&mut groups).find(|group| group.owns(&provider_id)).map(describe))?;
        Ok(Response::new(OneGroup { group: Some(owner.unwrap_or_default()) }))
    }

    async fn node_group_target_size(&self, request: Request<GroupId>) -> Result<Response<TargetSize>> {
        self.with_one(&request.get_ref().id, |group| Response::new(TargetSize { size: group.size() }))
    }

    async fn node_group_increase_size(&self, request: Request<Resize>) -> Result<Response<Empty>> {
        self.resize(request.into_inner(), 1).await
    }

    async fn node_group_decrease_target_size(&self, request: Request<Resize>) -> Result<Response<Empty>> {
        self.resize(request.into_inner(), -1).await
    }

    async fn node_group_delete_nodes(&self, request: Request<Victims>) -> Result<Response<Empty>> {
        let Victims { nodes, id } = request.into_inner();
        let victims: Vec<_> = nodes.iter().map(|node| &*node.provider_id).collect();
        let size = self.edit(&id, |group| group.without(&victims)).await?;
        tracing::info!(group = id, size, ?victims, "the autoscaler removes servers");
        Ok(Response::new(Empty {}))
    }

    async fn node_group_nodes(&self, request: Request<GroupId>) -> Result<Response<Instances>> {
        let list = |group: ScalableGroup<'_>| group.instances(Timestamp::now()).map(instance).collect();
        Ok(Response::new(Instances { instances: self.with_one(&request.get_ref().id, list)? }))
    }

    async fn node_group_template_node_info(&self, request: Request<GroupId>) -> Result<Response<Template>> {
        let unknown =
            || Status::unavailable("its type has not been looked up yet; see the NodeGroup's status");
        let node = self.with_one(&request.get_ref().id, template::node)?.ok_or_else(unknown)?;
        Ok(Response::new(Template { node_info: Some(node.clone()), node_bytes: Some(node) }))
    }
}
