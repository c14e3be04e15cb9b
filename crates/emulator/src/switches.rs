//! Behaviour that no source confirms. All switches start off, and a client must work either way.

macro_rules! switches {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Switch {
            $($(#[$doc])+ $name,)+
        }

        impl Switch {
            pub const ALL: &[Self] = &[$(Self::$name,)+];
        }
    };
}

switches! {
    /// A listener, group or member write makes the instance refuse the next one for a while.
    SlbBusyAfterWrite,
    /// Several `Tag.N` filters match a resource that has any of them, not all.
    SlbTagFiltersMatchAny,
    /// Setting a listener's attributes resets those left out to their defaults.
    SlbOmittedAttributesReset,
    /// Two groups of one instance cannot have the same name.
    SlbUniqueGroupNames,
    /// Adding a present member is an error, not a no-op.
    SlbReaddingMemberFails,
    /// The entries of a batch that come before a bad one are added, although the call fails.
    SlbPartialBatches,
    /// Group names and member descriptions may be longer than the documented 80 characters.
    SlbLongNames,
    /// A server counts once towards an instance's backends, however many of its groups hold it.
    SlbQuotaCountsServers,
    /// A missing instance is HTTP 400, not 404.
    SlbNotFoundIs400,
    /// A `ClientToken` is forgotten after a minute, not after a day.
    SlbShortLivedTokens,
    /// A `ClientToken` still replays its reply after the instance was deleted.
    SlbTokenOutlivesInstance,
    /// A throttled call carries `x-acs-retry-after`.
    SlbRetryAfter,
    /// Editing a server that is not a member is an error, not a no-op.
    SlbEditingAbsentMemberFails,
    /// An ECS member reads back with its `ServerIp`.
    SlbEcsMembersShowIp,
    /// An instance can go back from `PayByCLCU` to `PayBySpec`.
    SlbAllowsReturnToPayBySpec,
    /// A change of `InstanceChargeType` shows only at the next midnight.
    SlbChargeTypeChangesAtMidnight,
    /// Replies leave out empty lists, fields with no value, and an ACL's count of entries.
    SlbSparseReplies,
    /// Listeners, groups and ACLs take tags, but no read shows them.
    SlbPartTagsHidden,
    /// A new instance cannot be `PayBySpec`, which is off sale on the international site.
    SlbPayBySpecOffSale,
    /// The check domain `$_ip` is the default, but is refused as a value.
    SlbRefusesIpAsDomain,
    /// Replies leave out empty lists, and fields with no value.
    ElbSparseReplies,
    /// An ELB's summary of its listeners has neither descriptions nor backend ports.
    ElbSummariesLackDetails,
    /// A call takes at most 19 backends, not 20.
    ElbSmallBatches,
    /// A backend cannot be removed without its weight.
    ElbRemovalNeedsWeight,
    /// A new ELB settles as `Active`, not as `InActive`.
    ElbStartsActive,
    /// Describing a missing ELB gives `LoadBalancerNotFound`, not an empty 200.
    ElbMissingIsError,
    /// Releasing a missing EIP gives the code `5100`.
    ElbMissingEipIs5100,
    /// Two ELBs cannot have the same name.
    ElbUniqueNames,
    /// Names and listener descriptions may hold only letters, digits, `/` and `-`.
    ElbStrictNames,
    /// A filter on a name or a description also matches a part of it.
    ElbNameFiltersMatchSubstrings,
    /// A `ClientToken` gives `PROCESSING` until its resource has settled.
    ElbTokenProcessing,
    /// A `ClientToken` that comes back with other parameters creates again, and is no error.
    ElbTokenMismatchCreates,
    /// An ELB cannot be released while it has an EIP, or a listener that is not stopped.
    ElbInUseBlocksRelease,
    /// A running listener can be neither changed nor deleted.
    ElbListenersMustStop,
    /// A deleted listener's port stays taken for a while after reads have lost the listener.
    ElbPortFreedLate,
    /// `BackendServerPort` does not default to the listener's port.
    ElbBackendPortRequired,
    /// Setting a listener's attributes resets those left out to their defaults.
    ElbOmittedAttributesReset,
    /// A TCP listener refuses the schedulers `qch` and `iqch`.
    ElbNoQuicSchedulersOnTcp,
    /// A listener with a `tcp` health check reads back without the fields of an `http` one.
    ElbHidesUnusedCheckFields,
    /// Listeners read back with their status in lower case and their protocol in upper case.
    ElbOtherCase,
    /// A page holds at most 50 listeners, not 100.
    ElbSmallListenerPages,
    /// Adding a present backend or removing an absent one is an error, not a no-op.
    ElbRedundantMembersFail,
    /// The good entries of a batch are applied although a bad one fails the call.
    ElbPartialBatches,
    /// A backend write answers with the backends that it changed, not with all.
    ElbRepliesListTheBatch,
    /// An EIP's tags read back as `TagKey` and `TagValue`, not as `Key` and `Value`.
    ElbTagsSpeltTagKey,
    /// An instance that refuses writes reads as `Active`, not as `Configuring`.
    ClbBusyReadsActive,
    /// A write to a listener in transition fails with `InvalidListener.InvalidStatus`.
    ClbListenerBusyCode,
    /// A name filter matches any name that contains it.
    ClbNameFiltersMatchParts,
    /// Two groups, or two listeners, of one instance cannot have the same name.
    ClbUniqueNames,
    /// Empty lists read as `null`.
    ClbEmptyListsNull,
    /// Replies leave out empty lists, and fields with no value.
    ClbSparseReplies,
    /// Listeners, groups and ACLs take tags, but no read shows them.
    ClbPartTagsHidden,
    /// Instances read back with `Public`, `Private`, `Creating`, and the spec `clb_lcu` for none.
    ClbOtherSpellings,
    /// A parameter with an empty value resets its field, instead of being ignored.
    ClbEmptyValueClears,
    /// A `ClientToken` is forgotten after a minute, not after a day.
    ClbShortLivedTokens,
    /// A `ClientToken` still replays its reply after the instance was deleted.
    ClbTokenOutlivesInstance,
    /// A replayed create succeeds with an empty instance ID.
    ClbReplayOmitsId,
    /// Reads show the former billing type and spec for ten seconds after a conversion.
    ClbBillingShowsLate,
    /// An instance cannot be deleted while it has listeners or groups.
    ClbDeleteNeedsEmptyInstance,
    /// An instance with a `volc:vke:` tag is `ServiceManaged`, and refuses writes.
    ClbVkeInstancesManaged,
    /// The good entries of a member batch are applied although a bad one fails the call.
    ClbPartialBatches,
    /// The IDs of new members are not in the order of the request.
    ClbServerIdsUnordered,
    /// A group holds an address and port once, even under two interfaces.
    ClbMembersUniqueByAddress,
    /// A member vanishes when its server, interface or address does.
    ClbDropsReleasedMembers,
    /// The account may create groups of type `ip`.
    ClbIpGroupsAllowed,
    /// Creating a listener with `ConnectionDrainEnabled=off` refuses a timeout, instead of needing one.
    ClbDrainOffRefusesTimeout,
    /// The filter `PrivateIpAddresses` matches primary addresses too.
    ClbPrivateIpsMatchPrimary,
    /// The metadata service lists role names as lines, even when asked for JSON.
    ClbRoleNamesAsLines,
    /// A `clientToken` is forgotten after a minute, not after a day.
    BlbShortLivedTokens,
    /// A BLB write needs a `clientToken`, as an EIP write always does.
    BlbTokenRequired,
    /// Throttling is HTTP 421, not 429.
    BlbThrottlingIs421,
    /// A missing BLB or EIP is `NoSuchObject`, and errors with no known code get other codes.
    BlbOtherErrorCodes,
    /// Reading another account's VPC is 403, not 404.
    BlbForeignVpcIsForbidden,
    /// A BLB reads `available` while it still refuses the next write.
    BlbBusyLooksAvailable,
    /// The detail call of application BLBs also answers for a classic one.
    BlbDetailShowsClassic,
    /// A BLB cannot be deleted while it has listeners or groups.
    BlbDeleteNeedsEmpty,
    /// A BLB cannot be deleted while it has an EIP.
    BlbDeleteNeedsUnbinding,
    /// Deleting a BLB releases its EIP, unless that is prepaid or protected.
    BlbDeleteReleasesEip,
    /// An update with an empty description keeps the old one.
    BlbEmptyDescriptionIsIgnored,
    /// TCP and UDP listeners cannot share a port number.
    BlbOneProtocolPerPort,
    /// `LeastConnection` reads back as `WeightLeastConn`.
    BlbReportsWeightLeastConn,
    /// A listener cannot be deleted while it has a policy.
    BlbPoliciesHoldListeners,
    /// A group or port that policies use can be deleted, and they go with it.
    BlbDeletingTargetDropsPolicies,
    /// A policy may point at an IP group that lacks the listener's protocol so far.
    BlbPolicyMayPrecedeProtocol,
    /// A server group's TCP port may have an HTTP health check.
    BlbHttpCheckOnTcpPort,
    /// An IP group's `enableHealthCheck` defaults to false.
    BlbIpGroupChecksStartOff,
    /// Replies leave out `enableHealthCheck`.
    BlbRepliesOmitHealthCheckFlag,
    /// Adding an address that an IP group holds is a no-op, not an error.
    BlbReaddingIpIsIgnored,
    /// The good entries of a batch of members or listeners are applied although a bad one fails the call.
    BlbPartialBatches,
    /// Reads show a change of tags only after the settle time.
    BlbTagsShowLate,
    /// Tags may hold spaces.
    BlbTagsAllowSpaces,
    /// A tag can be attached without being defined first.
    BlbAttachDefinesPair,
    /// Attaching a tag whose key has another value is an error, not a replacement.
    BlbAttachRefusesSecondValue,
    /// A tag's definition goes when the last resource that bears it is deleted.
    BlbUnusedTagPairsVanish,
    /// The tag service knows an application BLB as `APPBLB`, not as `BLB`.
    BlbOwnServiceType,
    /// Empty lists read as `null`, and fields with no value are left out.
    BlbSparseReplies,
    /// A BLB's summary of its listeners has no descriptions.
    BlbSummariesLackDescriptions,
    /// A tagged resource also shows a tag under `bce:`, which no request may hold.
    BlbAddsSystemTags,
    /// Replies leave out empty lists, and fields with no value.
    NlbSparseReplies,
    /// Updating a listener or a group resets the attributes that are left out to their defaults.
    NlbOmittedAttributesReset,
    /// Choices and the states of jobs read back in lower case.
    NlbLowerCase,
    /// A group and the instances that use it cannot be written at the same time.
    NlbGroupsShareTheLock,
    /// A listener cannot be pointed at a group while a job changes that group.
    NlbListenersNeedIdleGroups,
    /// A `ClientToken` is forgotten after a minute, not after a day.
    NlbShortLivedTokens,
    /// An ECS member reads back with its `ServerIp`.
    NlbEcsMembersShowIp,
    /// Listeners take tags, but no read shows them.
    NlbListenerTagsHidden,
    /// The entries of a batch that come before a bad one are added, although the call fails.
    NlbPartialBatches,
    /// Several `Tag.N` filters match a resource that has any of them, not all.
    NlbTagFiltersMatchAny,
    /// `PreserveClientIpEnabled` defaults to false.
    NlbClientIpStartsOff,
    /// Adding a rule that a security group has is an error, not a no-op.
    NlbRepeatedRuleFails,
}
