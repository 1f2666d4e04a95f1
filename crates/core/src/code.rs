use std::fmt;

/// How much a Finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// Nothing is wrong.
    Info,
    /// It works, but not wholly as it should.
    Warning,
    /// It does not work.
    Error,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Error];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident: $severity:ident,)*) => {
        /// The stable name of a kind of Finding. Each has a page under `docs/reference/findings`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code { $($(#[$doc])* $name,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// The severity that a Finding with this code has unless it says otherwise.
            pub const fn severity(self) -> Severity {
                match self { $(Self::$name => Severity::$severity,)* }
            }
        }
    };
}

codes! {
    /// The cloud does not answer.
    CloudUnreachable: Error,
    /// The cloud's certificate is not accepted.
    CloudTlsFailed: Error,
    /// The cloud refuses the credentials.
    CloudUnauthorized: Error,
    /// The credentials lack a privilege.
    CloudForbidden: Error,
    /// The cloud's rate limit is used up.
    CloudRateLimited: Warning,
    /// The cloud answers with an error, or with something that is not its API.
    CloudBadAnswer: Error,
    /// The configuration names something that the cloud does not have.
    CloudMisconfigured: Error,
    /// A part of the cloud could not be read.
    InventoryIncomplete: Warning,
    /// The configuration is in use, but probably does not say what was meant.
    ConfigSuspect: Warning,
    /// A changed configuration is unusable, so the previous one stays in use.
    ConfigRejected: Warning,
    /// Nodes cannot be listed or watched.
    ClusterUnreadable: Error,
    /// One Kubernetes object cannot be decoded, and is left out.
    ObjectUnreadable: Warning,
    /// The API server refuses a change.
    WriteFailed: Error,
    /// Another cloud controller writes to a Node or Service that this one serves.
    SecondWriter: Warning,
    /// No instance matches a Node that has no provider ID.
    InstanceNotFound: Error,
    /// Several instances match.
    InstanceAmbiguous: Error,
    /// The instance belongs to another live Node.
    InstanceTaken: Error,
    /// The instance exists, but the cloud cannot describe it.
    InstanceUnreadable: Warning,
    /// The instance exists, but the credentials may not see it.
    InstanceHidden: Error,
    /// The cloud does not list the instance that the provider ID names.
    InstanceMissing: Warning,
    /// The provider ID names an instance with another system UUID.
    InstanceMismatch: Warning,
    /// The instance that the provider ID names has made way for another one.
    InstanceReplaced: Warning,
    /// The cloud does not know whether the instance runs.
    InstanceStateUnknown: Warning,
    /// One read says that the instance is gone; the Node goes if a second agrees.
    InstanceGone: Warning,
    /// The instance seems gone, but that cannot be proved.
    DeletionUnproven: Warning,
    /// Many instances seem gone at once, so their Nodes are deleted later.
    DeletionSlowed: Warning,
    /// Kubemoor has given the Node the out-of-service taint.
    NodeOutOfService: Warning,
    /// A Node is down, and nothing proves that its instance is off.
    FailoverWithheld: Warning,
    /// A Node's instance is off, and the controller lacks the permissions for a failover.
    FailoverForbidden: Warning,
    /// A volume cannot leave a Node that is out of service.
    FailoverBlocked: Warning,
    /// The cloud did not switch a silent Node's instance off, or on again.
    PowerSwitchFailed: Error,
    /// Kubemoor switched an instance off, and does not switch it on again.
    InstanceLeftOff: Warning,
    /// A kubelet's request for a serving certificate is left pending.
    CertificateWithheld: Warning,
    /// Certificate requests cannot be read or approved.
    CertificateApprovalFailed: Error,
    /// The provider ID has this cloud's scheme, but no configured account serves it.
    ProviderIdUnserved: Error,
    /// A Node matches too weakly to be given a provider ID.
    ProviderIdWithheld: Warning,
    /// The controller built into k3s or RKE2 initialised the Node.
    BuiltInProviderId: Warning,
    /// The Node is not in this cloud.
    ForeignNode: Info,
    /// `--node-ip` is malformed.
    NodeIpInvalid: Error,
    /// `--node-ip` is not an address of the instance.
    NodeIpMismatch: Error,
    /// Nothing gives the Node an IP address.
    NoAddressSource: Error,
    /// The instance's addresses cannot be read just now.
    AddressesUnknown: Warning,
    /// An address of the Node is left out.
    AddressDropped: Warning,
    /// The instance's zone cannot be told.
    ZoneUnknown: Error,
    /// A label is held, because changing it would strand a volume.
    LabelHeldForVolume: Warning,
    /// A label is held, because PersistentVolumes cannot be read.
    VolumesUnreadable: Warning,
    /// A label is held, because a person chose its value.
    LabelChosenByHand: Warning,
    /// A label differs from the cloud, and the settings say to leave it.
    LabelNotFollowed: Info,
    /// Something from the cloud cannot be a label.
    LabelInvalid: Warning,
    /// A Kubemoor annotation has a value that means nothing.
    AnnotationInvalid: Warning,
    /// A key that kOps encoded on a server has more than one reading.
    LabelAmbiguous: Warning,
    /// NodeGroups cannot be listed or watched.
    NodeGroupsUnreadable: Warning,
    /// A NodeGroup got past the schema, and cannot be used.
    NodeGroupInvalid: Error,
    /// A NodeGroup selects no Node's instance.
    NodeGroupEmpty: Info,
    /// A fact by which a NodeGroup selects cannot be read.
    NodeGroupUndecided: Warning,
    /// A NodeGroup is overruled by another, or by the cloud.
    NodeGroupConflict: Warning,
    /// A NoExecute taint is withheld from a running Node.
    EvictionNotAllowed: Warning,
    /// Another writer keeps reverting a field, so Kubemoor has yielded it.
    FieldContested: Warning,
    /// Services cannot be listed or watched.
    ServicesUnreadable: Error,
    /// An annotation under the cloud's prefix, or Kubemoor's, is none that exists.
    AnnotationUnknown: Warning,
    /// A setting differs from the balancer, and cannot change after creation.
    SettingImmutable: Warning,
    /// The cloud cannot do what the Service asks for.
    SettingUnsupported: Warning,
    /// A setting is not applied, because the balancer was taken over without it.
    SettingKept: Info,
    /// Another controller has given the Service its address.
    ForeignService: Info,
    /// The credentials see the instance of none of the cluster's Nodes.
    WrongProject: Error,
    /// The Service or the configuration names something that the cloud does not have.
    BalancerMisconfigured: Error,
    /// The balancer, or a part of it, is another Service's or another cluster's.
    BalancerTaken: Error,
    /// It is not known which cloud is to hold the balancer, or which does.
    BalancerCloudUnknown: Error,
    /// The cloud is still working on the balancer.
    BalancerPending: Info,
    /// The cloud reports that the balancer is broken.
    BalancerFailed: Error,
    /// The balancer outlives its Service.
    BalancerLeftBehind: Info,
    /// A managed certificate cannot be issued.
    CertificateFailed: Error,
    /// The Service cannot have the floating IP that it asks for, or any.
    FloatingIpUnavailable: Error,
    /// The cloud refuses a change to the balancer.
    SyncLoadBalancerFailed: Error,
    /// The cloud refuses a Node as a target.
    UpdateLoadBalancerFailed: Warning,
    /// The cloud refuses to delete the balancer, or a part of it.
    DeleteLoadBalancerFailed: Error,
    /// No Node can be a target.
    UnAvailableLoadBalancer: Error,
    /// A Node should be a target, and cannot.
    TargetLeftOut: Warning,
    /// Targets fail the balancer's health check.
    TargetUnhealthy: Warning,
    /// The cloud refuses a Node's route.
    FailedToCreateRoute: Error,
    /// The cloud refuses to remove a stale route.
    FailedToDeleteRoute: Warning,
    /// A route that is not this cluster's is in the way of a Node's.
    RouteBlocked: Error,
    /// A route is not restored or removed, as this cluster may be a restored copy.
    RouteLeftAlone: Warning,
    /// The cloud cannot route to this Node.
    RouteSkipped: Warning,
    /// A pod CIDR lies outside `--cluster-cidr`.
    ClusterCIDRMisconfigured: Warning,
    /// No cloud controller runs.
    ControllerDown: Error,
    /// Two controllers do the same work with no Lease between them.
    ControllerDuplicated: Error,
    /// The controller's service account lacks a permission.
    PermissionMissing: Error,
    /// The installed controller's configuration cannot be used.
    ConfigInvalid: Error,
    /// The credentials work, and see no instance at all.
    InventoryEmpty: Error,
    /// A Node keeps its `uninitialized` taint, though Kubemoor knows of no obstacle.
    NodeUninitialized: Error,
    /// A Node registered without asking for a cloud controller.
    KubeletNotExternal: Warning,
    /// A Node lacks its region, zone or instance type.
    LabelsMissing: Warning,
    /// A Node's region, zone or instance type is no longer its instance's.
    LabelsOutdated: Warning,
    /// Nothing gives a kOps Node the labels of its instance group.
    KopsLabelsMissing: Warning,
    /// One hypervisor runs most of the control plane.
    ControlPlaneOnOneHost: Warning,
    /// No Node can take a pod.
    PodUnschedulable: Error,
    /// A pod has a Node, and its containers do not run.
    PodCannotStart: Error,
    /// A pod cannot finish terminating, as its Node is down.
    PodStranded: Error,
    /// A Node is not Ready, and no other Finding says why.
    NodeNotReady: Warning,
    /// A Secret or ConfigMap that a controller, driver or class needs does not exist, or lacks a key.
    SecretMissing: Error,
    /// A claim waits for a volume that it will not get.
    ClaimPending: Error,
    /// A claim's CSI driver runs on no Node.
    DriverMissing: Error,
    /// A CSI driver's controller does not run.
    DriverDown: Error,
    /// Two controllers of one CSI driver run.
    DriverDuplicated: Error,
    /// A CSI driver is installed without its CSIDriver object.
    DriverObjectMissing: Warning,
    /// Bound claims name a StorageClass that is gone.
    StorageClassMissing: Warning,
    /// A claim's volume does not grow.
    VolumeResizeFailed: Warning,
    /// A released volume is not deleted.
    VolumeDeleteFailed: Warning,
    /// One of the driver's disks has no PersistentVolume.
    DiskLeaked: Warning,
    /// A StorageClass names a storage that does not exist.
    StorageNotFound: Error,
    /// The storage is disabled, inactive, or not for VM disks.
    StorageUnusable: Error,
    /// The storage has no room for a volume.
    StorageFull: Error,
    /// The credentials may not see the storage.
    StorageForbidden: Error,
    /// A StorageClass has a capacity of 0 in every zone.
    StorageCapacityZero: Error,
    /// A StorageClass has a parameter that the driver refuses.
    StorageClassInvalid: Error,
    /// A claim asks for its volume on several Nodes at once.
    AccessModeUnsupported: Error,
    /// A raw block claim has an encryption secret.
    BlockNotEncrypted: Error,
    /// A PersistentVolume's handle names no disk.
    VolumeHandleInvalid: Error,
    /// A PersistentVolume's disk is proved not to exist.
    DiskMissing: Error,
    /// A PersistentVolume's disk cannot be looked for.
    DiskUnlisted: Warning,
    /// A volume cannot be attached.
    AttachFailed: Error,
    /// A volume cannot be detached.
    DetachFailed: Error,
    /// A volume counts as attached, but its instance lacks the disk.
    DiskDropped: Error,
    /// A hot-plug or hot-unplug has not taken effect.
    DiskChangePending: Warning,
    /// Two instances have one disk.
    DiskAttachedTwice: Error,
    /// A snapshot of an instance names a volume's disk.
    DiskInVmSnapshot: Warning,
    /// A setting of a Node's instance stands in the way of volumes.
    InstanceUnfitForDisks: Warning,
    /// The CSI driver is not registered on a Node.
    DriverNotRegistered: Warning,
    /// A CSI driver takes a Node for another machine, or for one in a region that it does not know.
    DriverMistakesNode: Error,
    /// An instance has the ID that owns the driver's disks.
    DiskOwnerExists: Warning,
    /// Disks on local storage keep an instance on its host.
    MigrationBlocked: Info,
    /// A pod that has a Node cannot get its volume.
    PodWaitsForVolume: Error,
    /// A NodeGroup has servers, and the controller may not manage them.
    ServersNotManaged: Warning,
    /// A NodeGroup makes and destroys nothing for now.
    ServersHeld: Warning,
    /// The cloud does not make a NodeGroup's server.
    ServerCreationFailed: Error,
    /// A NodeGroup's server did not become a Ready Node.
    ServerNotJoined: Error,
    /// A NodeGroup's server has disappeared, and is replaced.
    ServerGone: Warning,
    /// A pod or a volume keeps a server that should go.
    DrainBlocked: Warning,
    /// The cloud does not destroy a drained server.
    ServerNotDestroyed: Warning,
    /// A server has a NodeGroup's mark, and is on no record.
    ServerOrphaned: Warning,
    /// A Service has waited long for its load balancer.
    BalancerMissing: Error,
    /// A Node should be a target of a load balancer, and is not.
    TargetMissing: Warning,
    /// A load balancer differs from its Service.
    BalancerDrifted: Warning,
    /// A firewall keeps a load balancer's traffic from the Nodes.
    NodePortBlocked: Error,
    /// A load balancer and its backend disagree on the PROXY protocol.
    ProxyProtocolMismatch: Warning,
    /// A load balancer of this cluster belongs to no Service.
    BalancerLeaked: Warning,
    /// A Node's pod CIDR has no route.
    RouteMissing: Error,
    /// A route in the cluster's range belongs to no Node.
    RouteLeaked: Warning,
}

impl Code {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.as_str() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
