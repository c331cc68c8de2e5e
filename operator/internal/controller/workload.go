package controller

import (
	"cmp"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

// The mutate functions below spell out the API server's defaults, so that a child that
// is in order compares equal and costs no write.

const (
	containerName = "app"
	portName      = "http"

	// generationAnnotation stops a cached Deployment from being taken for current
	// when an App is changed and at once changed back.
	generationAnnotation = "tunnel.appbahn.eu/app-generation"
	// restartAnnotation is kept, since removing it would restart the pods again.
	restartAnnotation = "kubectl.kubernetes.io/restartedAt"
)

func mutateDeployment(deployment *appsv1.Deployment, app *appv1.App) {
	metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, generationAnnotation, strconv.FormatInt(app.Generation, 10))
	pod := metav1.ObjectMeta{Labels: childLabels(app)}
	if at, restarted := deployment.Spec.Template.Annotations[restartAnnotation]; restarted {
		metav1.SetMetaDataAnnotation(&pod, restartAnnotation, at)
	}
	quarter := intstr.FromString("25%")
	deployment.Spec = appsv1.DeploymentSpec{
		Replicas: app.Spec.Replicas,
		Selector: &metav1.LabelSelector{MatchLabels: podSelector(app)},
		Template: corev1.PodTemplateSpec{ObjectMeta: pod, Spec: podSpec(app.Spec)},
		Strategy: appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: &quarter, MaxUnavailable: &quarter},
		},
		// A container that exits at once must not count as available in between.
		MinReadySeconds:         2,
		RevisionHistoryLimit:    new(int32(3)),
		ProgressDeadlineSeconds: new(int32(600)),
	}
}

func podSpec(spec appv1.AppSpec) corev1.PodSpec {
	return corev1.PodSpec{
		Containers:                    []corev1.Container{container(spec)},
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		SecurityContext:               &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
		RestartPolicy:                 corev1.RestartPolicyAlways,
		DNSPolicy:                     corev1.DNSClusterFirst,
		SchedulerName:                 corev1.DefaultSchedulerName,
		TerminationGracePeriodSeconds: new(int64(corev1.DefaultTerminationGracePeriodSeconds)),
	}
}

func container(spec appv1.AppSpec) corev1.Container {
	c := corev1.Container{
		Name:                     containerName,
		Image:                    spec.Image,
		ImagePullPolicy:          pullPolicy(spec.Image),
		Resources:                corev1.ResourceRequirements{Requests: resources(spec), Limits: resources(spec)},
		Ports:                    []corev1.ContainerPort{{Name: portName, ContainerPort: port(spec), Protocol: corev1.ProtocolTCP}},
		SecurityContext:          &corev1.SecurityContext{AllowPrivilegeEscalation: new(false)},
		TerminationMessagePath:   corev1.TerminationMessagePathDefault,
		TerminationMessagePolicy: corev1.TerminationMessageReadFile,
	}
	for _, variable := range spec.Env {
		c.Env = append(c.Env, envVar(variable))
	}
	if spec.Port != 0 {
		c.ReadinessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString(portName)}},
			PeriodSeconds: 5, TimeoutSeconds: 1, SuccessThreshold: 1, FailureThreshold: 3,
		}
	}
	return c
}

// pullPolicy is Kubernetes' own rule: always pull "latest", written or implied.
func pullPolicy(image string) corev1.PullPolicy {
	name, _, pinned := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || tag == "" && !pinned {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func resources(spec appv1.AppSpec) corev1.ResourceList {
	list := corev1.ResourceList{}
	if spec.CPU != nil {
		list[corev1.ResourceCPU] = *spec.CPU
	}
	if spec.Memory != nil {
		list[corev1.ResourceMemory] = *spec.Memory
	}
	return list
}

func envVar(variable appv1.EnvVar) corev1.EnvVar {
	result := corev1.EnvVar{Name: variable.Name, Value: variable.Value}
	if variable.ValueFrom == nil {
		return result
	}
	result.ValueFrom = &corev1.EnvVarSource{}
	if ref := variable.ValueFrom.SecretKeyRef; ref != nil {
		result.ValueFrom.SecretKeyRef = &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: ref.Name}, Key: ref.Key}
	}
	if ref := variable.ValueFrom.ConfigMapKeyRef; ref != nil {
		result.ValueFrom.ConfigMapKeyRef = &corev1.ConfigMapKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: ref.Name}, Key: ref.Key}
	}
	return result
}

func port(spec appv1.AppSpec) int32 { return cmp.Or(spec.Port, appv1.DefaultPort) }

func mutateService(service *corev1.Service, app *appv1.App) {
	assigned := service.Spec
	service.Spec = corev1.ServiceSpec{
		Type:     corev1.ServiceTypeClusterIP,
		Selector: podSelector(app),
		// By name, so that old and new pods both serve while the port changes.
		Ports:                 []corev1.ServicePort{{Name: portName, Port: port(app.Spec), TargetPort: intstr.FromString(portName), Protocol: corev1.ProtocolTCP}},
		SessionAffinity:       corev1.ServiceAffinityNone,
		InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyCluster),
		ClusterIP:             assigned.ClusterIP,
		ClusterIPs:            assigned.ClusterIPs,
		IPFamilies:            assigned.IPFamilies,
		IPFamilyPolicy:        assigned.IPFamilyPolicy,
	}
}
